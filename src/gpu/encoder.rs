//! Encodes `paeth` on the GPU, a band of patches at a time.

use super::frame::{Frame, Source};
use super::kernel::{EncodeKernel, Input, Pipelines};
use super::ring::{Ring, Route};
use super::submit::{Download, Link};
use super::wgpu;
use crate::bytes::word_at;
use crate::codec::paeth::syntax as paeth;
use crate::container::{FileWriter, Header};
use crate::cpu;
use crate::error::{Error, Result};
use crate::mode::Mode;
use crate::options::EncodeOptions;
use std::fmt;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use wgpu::BufferUsages as Usage;

/// The most that a band binds. It bounds the GPU memory that a call holds, and each loop's length.
const LARGEST_BINDING: u64 = 128 << 20;
/// Of a binding's start, and of the rows that a texture is copied to.
const ALIGNMENT: u64 = 256;

/// Twin of `Band` in `shaders/encode_paeth.wgsl`, which describes the fields.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub(super) struct Band {
    pub source_at: u32,
    pub row_stride: u32,
    pub pixel_stride: u32,
    pub is_bgr: u32,
    pub width: u32,
    pub height: u32,
    pub side: u32,
    pub subtract_green: u32,
    pub patches: u32,
    pub slot_words: u32,
}

/// Encodes frames that are already on the GPU, such as captured or rendered ones, in
/// [`Mode::Paeth`]. It gives the same bytes as [`encode`](crate::encode), and only those cross to
/// the host, which adds the checksums. It also encodes [arrays](Self::record_arrays).
///
/// ```no_run
/// # fn save(device: wgpu::Device, queue: wgpu::Queue, texture: &wgpu::Texture) -> l3_codec::Result<()> {
/// use l3_codec::gpu::{Frame, GpuEncoder};
/// use l3_codec::{EncodeOptions, Mode};
///
/// let encoder = GpuEncoder::from_device(device, queue);
/// let frame = Frame::from_texture(texture, 0)?.without_alpha();
/// let file = encoder.encode(&frame, &EncodeOptions::default().mode(Mode::Paeth))?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct GpuEncoder {
    pub(super) link: Link,
    pipelines: Pipelines<EncodeKernel, EncodePipelines>,
    pub(super) array_pipelines: super::ArrayPipelines,
    pub(super) plans: Ring,
    pub(super) statuses: Ring,
    pub(super) scratch: Mutex<Vec<wgpu::Buffer>>,
}

/// The three steps, which share a layout.
#[derive(Clone, Debug)]
pub(super) struct EncodePipelines {
    pub layout: wgpu::BindGroupLayout,
    pub steps: [wgpu::ComputePipeline; 3],
}

impl GpuEncoder {
    /// Uses the device that holds the frames. It needs no features and only the default limits.
    pub fn from_device(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        Self {
            link: Link::new(device, queue),
            pipelines: Pipelines::default(),
            array_pipelines: Pipelines::default(),
            plans: Ring::new("l3 plan", Route::Up),
            statuses: Ring::new("l3 status", Route::Down),
            scratch: Mutex::default(),
        }
    }

    /// Frees the buffers that are kept for later calls on arrays.
    pub fn release_memory(&self) {
        self.plans.clear();
        self.statuses.clear();
        self.scratch.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    /// Encodes a frame as it stands after the work submitted so far, and waits for the result.
    /// `options` must name [`Mode::Paeth`].
    pub fn encode(&self, frame: &Frame, options: &EncodeOptions) -> Result<Vec<u8>> {
        super::block_on(self.encode_async(frame, options))?
    }

    /// [`Self::encode`] for async code. The frame must not change until it returns.
    pub async fn encode_async(
        &self,
        frame: &Frame<'_>,
        options: &EncodeOptions,
    ) -> Result<Vec<u8>> {
        self.link.check_compute()?;
        let header = header_for(frame, options)?;
        let mut file = FileWriter::new(&header, &frame.metadata)?;
        let view = self.view_of(frame).await;
        if let (Source::Texture { texture, .. }, None) = (frame.source, &view)
            && !texture.usage().contains(wgpu::TextureUsages::COPY_SRC)
        {
            return Err(Error::invalid(
                "the texture needs the usage COPY_SRC: reading it in place takes TEXTURE_BINDING, \
                 a view format without sRGB and, on OpenGL, a single layer",
            ));
        }
        for patch_rows in self.bands(frame, &header)? {
            let prepare = || self.prepare(frame, view.as_ref(), &header, patch_rows);
            let band = self.link.checked(prepare).await?;
            self.append(&band, |encoder| band.record(encoder, None), &mut file).await?;
        }
        cpu::finish(file)
    }

    /// Brings a band's patches to the file, after what `record` encodes. Gives the bytes that crossed.
    pub(crate) async fn append(
        &self,
        band: &PreparedBand<'_>,
        record: impl FnOnce(&mut wgpu::CommandEncoder),
        file: &mut FileWriter,
    ) -> Result<u64> {
        let index = band.download(&self.link, record, 0..band.index_bytes).await?;
        let offset = |at: usize| 4 * word_at(&index, at) as usize;
        let end = band.index_bytes + offset(index.len() - 4) as u64;
        let payload = band.download(&self.link, |_| (), band.index_bytes..end).await?;
        file.append(&payload, (4..index.len()).step_by(4).map(|at| offset(at) - offset(at - 4)))?;
        Ok(end)
    }

    /// A view through which a shader reads the stored bits of a frame's texture, if it allows one.
    /// wgpu does not tell a texture's view formats, except by refusing a view.
    pub(crate) async fn view_of(&self, frame: &Frame<'_>) -> Option<wgpu::TextureView> {
        let Source::Texture { texture, layer } = frame.source else { return None };
        // OpenGL has no view of a single layer.
        let is_gl = self.link.device.adapter_info().backend == wgpu::Backend::Gl;
        if !texture.usage().contains(wgpu::TextureUsages::TEXTURE_BINDING)
            || (is_gl && texture.depth_or_array_layers() > 1)
        {
            return None;
        }
        let descriptor = wgpu::TextureViewDescriptor {
            format: Some(texture.format().remove_srgb_suffix()),
            dimension: Some(wgpu::TextureViewDimension::D2),
            usage: Some(wgpu::TextureUsages::TEXTURE_BINDING),
            base_array_layer: layer,
            array_layer_count: Some(1),
            ..Default::default()
        };
        self.link.checked(|| Ok(texture.create_view(&descriptor))).await.ok()
    }

    /// The rows of patches of each band: as many as fit a binding.
    pub(crate) fn bands(&self, frame: &Frame, header: &Header) -> Result<Vec<Range<usize>>> {
        let limits = &self.link.limits;
        let binding = self.link.binding_limit().min(LARGEST_BINDING);
        let coded = header.patches_across() as u64
            * (paeth::Header::new(header.grid, header.flags).longest_patch() as u64 + 4);
        let pixels =
            row_stride(frame).saturating_mul(header.patch_height.min(header.height).into());
        let grid = limits.max_compute_workgroups_per_dimension as usize;
        let step =
            (binding.saturating_sub(ALIGNMENT + 4) / coded.max(pixels)).min(grid as u64) as usize;
        // Encoding takes about twice as long as the slowest decoding, and a band is one pass.
        let step = step.min((self.link.pass_bytes / 2 / coded).max(1) as usize);
        if step == 0 || header.patches_across() > grid {
            return Err(Error::too_large(format!(
                "one row of the frame's patches exceeds the {binding} bytes that the GPU binds"
            )));
        }
        let starts = (0..header.patch_rows()).step_by(step);
        Ok(starts.map(|start| start..header.patch_rows().min(start + step)).collect())
    }

    pub(crate) fn prepare<'a>(
        &self,
        frame: &Frame<'a>,
        view: Option<&wgpu::TextureView>,
        header: &Header,
        patch_rows: Range<usize>,
    ) -> Result<PreparedBand<'a>> {
        let link = &self.link;
        let top = patch_rows.start as u32 * header.patch_height;
        let height = (patch_rows.len() as u32 * header.patch_height).min(header.height - top);
        let stride = row_stride(frame);
        let pixel_bytes = u64::from(height - 1) * stride + frame.row_bytes();
        let window = |buffer, start: u64| {
            let size = wgpu::BufferSize::new((start % ALIGNMENT + pixel_bytes).next_multiple_of(4));
            let binding = wgpu::BufferBinding { buffer, offset: start - start % ALIGNMENT, size };
            (Input::Buffer, wgpu::BindingResource::Buffer(binding), (start % ALIGNMENT) as u32)
        };
        let mut copy = None;
        let (input, pixels, source_at) = match (frame.source, view) {
            (Source::Buffer { buffer, offset, .. }, _) => {
                window(buffer, offset + u64::from(top) * stride)
            }
            (Source::Texture { texture, .. }, Some(view)) => {
                let is_uint =
                    texture.format().sample_type(None, None) == Some(wgpu::TextureSampleType::Uint);
                let input = if is_uint { Input::UintTexture } else { Input::UnormTexture };
                (input, wgpu::BindingResource::TextureView(view), top)
            }
            (Source::Texture { texture, layer }, None) => {
                let size = pixel_bytes.next_multiple_of(4);
                let origin = wgpu::Origin3d { x: 0, y: top, z: layer };
                let copy = copy.insert(TextureCopy {
                    from: wgpu::TexelCopyTextureInfo { origin, ..texture.as_image_copy() },
                    to: link.buffer("l3 frame", size, Usage::STORAGE | Usage::COPY_DST),
                    bytes_per_row: stride as u32,
                    size: wgpu::Extent3d { width: header.width, height, depth_or_array_layers: 1 },
                });
                window(&copy.to, 0)
            }
        };

        let patches = header.patches_in(patch_rows.clone()).len() as u64;
        let (index_bytes, slot_bytes) = (
            4 * (patches + 1),
            paeth::Header::new(header.grid, header.flags).longest_patch() as u64,
        );
        let band = Band {
            source_at,
            row_stride: stride as u32,
            pixel_stride: frame.pixel_stride,
            is_bgr: frame.is_bgr.into(),
            width: header.width,
            height,
            side: header.patch_width,
            subtract_green: paeth::Header::new(header.grid, header.flags).subtract_green.into(),
            patches: patches as u32,
            slot_words: slot_bytes as u32 / 4,
        };
        let uniform =
            link.buffer("l3 band", size_of::<Band>() as u64, Usage::UNIFORM | Usage::COPY_DST);
        link.queue.write_buffer(&uniform, 0, bytemuck::bytes_of(&band));
        let slots = link.buffer("l3 slots", patches * slot_bytes, Usage::STORAGE);
        let body = link.buffer(
            "l3 body",
            index_bytes + patches * slot_bytes,
            Usage::STORAGE | Usage::COPY_SRC,
        );

        let finished =
            link.buffer("l3 finished", 4, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST);

        let kernel = EncodeKernel {
            channels: header.pixel_type.channels(),
            bits: header.pixel_type.coded_bits(),
            input,
        };
        let EncodePipelines { layout, steps } =
            self.pipelines.get(kernel, || link.guarded(|| kernel.compile(&link.device)))?;
        let resources = [
            uniform.as_entire_binding(),
            pixels,
            slots.as_entire_binding(),
            body.as_entire_binding(),
            finished.as_entire_binding(),
        ];
        let bind_group = link.bind_group(&layout, resources);
        let grid = [header.patches_across() as u32, patch_rows.len() as u32];
        Ok(PreparedBand { copy, steps, bind_group, grid, body, index_bytes, finished })
    }
}

impl fmt::Display for GpuEncoder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.link.fmt(formatter)
    }
}

pub(crate) fn header_for(frame: &Frame, options: &EncodeOptions) -> Result<Header> {
    if options.mode != Mode::Paeth {
        return Err(Error::unsupported(format!(
            "the GPU encodes only paeth mode, not {}",
            options.mode
        )));
    }
    frame.metadata.check(frame.pixel_type).map_err(Error::invalid)?;
    Header::new(options, frame.width, frame.height, frame.pixel_type)
}

fn row_stride(frame: &Frame) -> u64 {
    match frame.source {
        Source::Buffer { row_stride, .. } => row_stride,
        Source::Texture { .. } => frame.row_bytes().next_multiple_of(ALIGNMENT),
    }
}

/// A texture that a shader cannot read as it is stored goes through a buffer.
struct TextureCopy<'a> {
    from: wgpu::TexelCopyTextureInfo<'a>,
    to: wgpu::Buffer,
    bytes_per_row: u32,
    size: wgpu::Extent3d,
}

/// A band with its buffers. It can be recorded any number of times.
pub(crate) struct PreparedBand<'a> {
    copy: Option<TextureCopy<'a>>,
    steps: [wgpu::ComputePipeline; 3],
    bind_group: wgpu::BindGroup,
    grid: [u32; 2],
    /// The band's index, then its payload.
    body: wgpu::Buffer,
    index_bytes: u64,
    /// The number of workgroups that have run to their end.
    finished: wgpu::Buffer,
}

impl PreparedBand<'_> {
    /// Of its slots and its body.
    #[cfg(feature = "cli")]
    pub fn buffer_bytes(&self) -> u64 {
        2 * self.body.size() - self.index_bytes
    }

    /// Submits what `record` encodes, and gives bytes of the body if all of the band's workgroups have run.
    async fn download(
        &self,
        link: &Link,
        record: impl FnOnce(&mut wgpu::CommandEncoder),
        bytes: Range<u64>,
    ) -> Result<wgpu::BufferView> {
        let downloads = link.run(|encoder| {
            record(encoder);
            let count = Download { buffer: self.finished.clone(), bytes: 0..4 };
            Ok(vec![Download { buffer: self.body.clone(), bytes }, count])
        });
        let mut views = downloads.await?;
        // The first and last steps have a workgroup for each patch, and the one between has one in all.
        if word_at(&views[1], 0) != 2 * self.grid[0] * self.grid[1] + 1 {
            return Err(super::status::not_finished());
        }
        Ok(views.swap_remove(0))
    }

    pub fn record(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        timestamp_writes: Option<wgpu::ComputePassTimestampWrites>,
    ) {
        if let Some(TextureCopy { from, to, bytes_per_row, size }) = &self.copy {
            let layout = wgpu::TexelCopyBufferLayout {
                bytes_per_row: Some(*bytes_per_row),
                ..Default::default()
            };
            encoder.copy_texture_to_buffer(
                *from,
                wgpu::TexelCopyBufferInfo { buffer: to, layout },
                *size,
            );
        }
        encoder.clear_buffer(&self.finished, 0, None);
        let mut compute = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
            label: Some("l3 encode"),
            timestamp_writes,
        });
        compute.set_bind_group(0, &self.bind_group, &[]);
        for (step, [x, y]) in self.steps.iter().zip([self.grid, [1, 1], self.grid]) {
            compute.set_pipeline(step);
            compute.dispatch_workgroups(x, y, 1);
        }
    }
}
