//! One planned pass on the device: its upload, its dispatches and its verdicts.

use super::GpuDecoder;
use super::job::{Job, workgroups_for};
use super::kernel::Kernel;
use super::plan::Pass;
use super::upload::upload_bands;
use crate::format::{Error, Result};
use wgpu::BufferUsages as Usage;

struct Dispatch {
    pipeline: wgpu::ComputePipeline,
    bind_group: wgpu::BindGroup,
    grid: [u32; 2],
}

/// The bands of a pass that one kernel decodes.
struct KernelJobs {
    kernel: Kernel,
    jobs: Vec<Job>,
    workgroups: u32,
}

/// A pass whose input is on the GPU. It can be recorded any number of times.
pub(crate) struct UploadedPass {
    dispatches: Vec<Dispatch>,
    /// A word for each band.
    pub(super) status: wgpu::Buffer,
}

impl UploadedPass {
    /// The pass's window will be written to `output` from byte `output_at` on.
    pub(super) fn new(
        gpu: &GpuDecoder,
        pass: &Pass,
        output: &wgpu::Buffer,
        output_at: u64,
    ) -> Result<Self> {
        let coded = upload_bands(gpu, pass)?;
        let status_bytes = 4 * pass.bands.len() as u64;
        let status = gpu.link.buffer("l3 status", status_bytes, Usage::STORAGE | Usage::COPY_SRC);
        let pixels = wgpu::BufferBinding {
            buffer: output,
            offset: output_at,
            size: wgpu::BufferSize::new(pass.window.end - pass.window.start),
        };
        let dispatch = |KernelJobs { kernel, jobs, workgroups }| {
            let job_bytes: &[u8] = bytemuck::cast_slice(&jobs);
            let usage = Usage::STORAGE | Usage::COPY_DST;
            let job_buffer = gpu.link.buffer("l3 jobs", job_bytes.len() as u64, usage);
            gpu.link.queue.write_buffer(&job_buffer, 0, job_bytes);

            let resources = [
                job_buffer.as_entire_binding(),
                coded.as_entire_binding(),
                status.as_entire_binding(),
                wgpu::BindingResource::Buffer(pixels.clone()),
            ];
            let pipeline = gpu.pipelines.get(kernel, || kernel.compile(&gpu.link.device));
            let bind_group = gpu.link.bind_group(&pipeline.get_bind_group_layout(0), resources);
            // Workgroups past the count find no rows to decode.
            let rows =
                workgroups.div_ceil(gpu.link.device.limits().max_compute_workgroups_per_dimension);
            Dispatch { pipeline, bind_group, grid: [workgroups.div_ceil(rows), rows] }
        };
        let dispatches = jobs_by_kernel(pass).into_iter().map(dispatch).collect();
        Ok(Self { dispatches, status })
    }

    pub fn record(&self, compute: &mut wgpu::ComputePass) {
        for Dispatch { pipeline, bind_group, grid } in &self.dispatches {
            compute.set_pipeline(pipeline);
            compute.set_bind_group(0, bind_group, &[]);
            compute.dispatch_workgroups(grid[0], grid[1], 1);
        }
    }
}

/// What a band's status word says.
pub(super) fn verdict(status: u32) -> Result<()> {
    match status {
        0 => Ok(()),
        complement => Err(Error::damaged_patch(!complement as usize)),
    }
}

fn jobs_by_kernel(pass: &Pass) -> Vec<KernelJobs> {
    let mut groups: Vec<KernelJobs> = Vec::new();
    let mut coded_at = 0;
    for (band, status_at) in pass.bands.iter().zip(0..) {
        let header = &band.coded.header;
        let kernel = Kernel::for_image(header);
        let position =
            groups.iter().position(|group| group.kernel == kernel).unwrap_or_else(|| {
                groups.push(KernelJobs { kernel, jobs: Vec::new(), workgroups: 0 });
                groups.len() - 1
            });
        let group = &mut groups[position];

        let [index_words, value_words, payload_words] = band.upload_words().map(|n| n as u32);
        let values_at = coded_at + index_words;
        let payload_start = (band.payload_bytes().start / 4) as u32;
        group.jobs.push(Job {
            first_workgroup: group.workgroups,
            index_at: coded_at,
            payload_at: (values_at + value_words).wrapping_sub(payload_start),
            pixels_at: (band.pixels_at - pass.window.start) as u32,
            width: header.width,
            height: (band.image_bytes().len() / header.row_bytes()) as u32,
            patch_width: header.patch_width,
            patch_height: header.patch_height,
            first_patch: band.patches().start as u32,
            subtract_green: header.subtract_green.into(),
            max_sample: header.pixel_type.max_sample(),
            sample_bits: header.sample_bits(),
            values_at,
            value_count: header.value_count as u32,
            status_at,
        });
        group.workgroups += workgroups_for(header, band.patch_rows.len());
        coded_at = values_at + value_words + payload_words;
    }
    groups
}
