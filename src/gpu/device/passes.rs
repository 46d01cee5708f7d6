//! Dispatches that are ready to be recorded, and the compute passes that they go in.

use super::super::wgpu;
use crate::gpu_plan::device::DeviceLimits;

/// A dispatch lasts at least as long as its slowest lane, however little it covers. So a pass takes at most
/// this many dispatches.
const MOST_LAUNCHES_IN_PASS: u64 = 64;

/// A dispatch that is ready to be recorded.
pub(crate) struct Launch {
    pipeline: wgpu::ComputePipeline,
    bind_group: wgpu::BindGroup,
    grid: [u32; 2],
    /// It decodes or encodes this many bytes, which stand for the time that it takes.
    bytes: u64,
}

/// A kernel's pipelines, with resources bound to them.
pub(crate) struct BoundKernel {
    pub(super) steps: Vec<wgpu::ComputePipeline>,
    pub(super) bind_group: wgpu::BindGroup,
}

impl BoundKernel {
    /// Gives a dispatch of the step with this number, which decodes or encodes this many bytes.
    pub fn launch(&self, step: usize, grid: [u32; 2], bytes: u64) -> Launch {
        Launch {
            pipeline: self.steps[step].clone(),
            bind_group: self.bind_group.clone(),
            grid,
            bytes,
        }
    }

    /// Records one pass that runs all steps in turn, this many times. Each step has its number of workgroups.
    pub fn repeat(&self, encoder: &mut wgpu::CommandEncoder, workgroups: &[u32], times: usize) {
        let mut compute = compute_pass(encoder, None);
        compute.set_bind_group(0, &self.bind_group, &[]);
        for (pipeline, &count) in (0..times).flat_map(|_| self.steps.iter().zip(workgroups)) {
            compute.set_pipeline(pipeline);
            compute.dispatch_workgroups(count, 1, 1);
        }
    }
}

/// Rows that go from the scratch buffer to a texture.
pub(crate) struct TextureCopy {
    pub from: wgpu::TexelCopyBufferInfoBase<wgpu::Buffer>,
    pub to: wgpu::TexelCopyTextureInfoBase<wgpu::Texture>,
    pub size: wgpu::Extent3d,
}

/// A compute pass, and the copies that follow it.
#[derive(Default)]
struct Pass {
    launches: Vec<Launch>,
    bytes: u64,
    copies: Vec<TextureCopy>,
}

/// Commands in order, cut into passes that each stay within [`DeviceLimits::pass_bytes`].
#[derive(Default)]
pub(crate) struct Passes(Vec<Pass>);

impl Passes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn launch(&mut self, limits: &DeviceLimits, launch: Launch) {
        let bytes = launch.bytes.max(limits.pass_bytes / MOST_LAUNCHES_IN_PASS);
        let has_room =
            |pass: &Pass| pass.copies.is_empty() && pass.bytes + bytes <= limits.pass_bytes;
        if !self.0.last().is_some_and(has_room) {
            self.0.push(Pass::default());
        }
        let pass = self.0.last_mut().expect("there is one now");
        pass.launches.push(launch);
        pass.bytes += bytes;
    }

    /// Adds copies of what the launches so far have written.
    pub fn copy(&mut self, copies: Vec<TextureCopy>) {
        if let Some(pass) = self.0.last_mut() {
            pass.copies.extend(copies);
        }
    }

    /// Gives the bytes of each pass.
    #[cfg(test)]
    pub fn sizes(&self) -> Vec<u64> {
        self.0.iter().map(|pass| pass.bytes).collect()
    }

    /// Records the commands, which may be done any number of times. The timestamps go around all of them.
    pub fn record(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        timestamps: Option<wgpu::ComputePassTimestampWrites>,
    ) {
        let writes_for = |is_start: bool, is_end: bool| {
            let writes = timestamps.as_ref()?;
            if !is_start && !is_end {
                return None;
            }
            Some(wgpu::ComputePassTimestampWrites {
                query_set: writes.query_set,
                beginning_of_pass_write_index: if is_start {
                    writes.beginning_of_pass_write_index
                } else {
                    None
                },
                end_of_pass_write_index: if is_end { writes.end_of_pass_write_index } else { None },
            })
        };
        let ends_in_copies = self.0.last().is_none_or(|pass| !pass.copies.is_empty());
        for (number, Pass { launches, copies, .. }) in self.0.iter().enumerate() {
            let is_end = number + 1 == self.0.len() && !ends_in_copies;
            let mut compute = compute_pass(encoder, writes_for(number == 0, is_end));
            for Launch { pipeline, bind_group, grid, .. } in launches {
                compute.set_pipeline(pipeline);
                compute.set_bind_group(0, bind_group, &[]);
                compute.dispatch_workgroups(grid[0], grid[1], 1);
            }
            drop(compute);
            for TextureCopy { from, to, size } in copies {
                let from = wgpu::TexelCopyBufferInfo { buffer: &from.buffer, layout: from.layout };
                let wgpu::TexelCopyTextureInfoBase { ref texture, mip_level, origin, aspect } = *to;
                let to = wgpu::TexelCopyTextureInfo { texture, mip_level, origin, aspect };
                encoder.copy_buffer_to_texture(from, to, *size);
            }
        }
        // Only a pass can write a timestamp, so an empty one follows the last copies.
        if ends_in_copies && let Some(writes) = writes_for(self.is_empty(), true) {
            compute_pass(encoder, Some(writes));
        }
    }
}

fn compute_pass<'a>(
    encoder: &'a mut wgpu::CommandEncoder,
    timestamp_writes: Option<wgpu::ComputePassTimestampWrites>,
) -> wgpu::ComputePass<'a> {
    encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: Some("l3"), timestamp_writes })
}
