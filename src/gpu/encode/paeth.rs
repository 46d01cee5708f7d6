//! Encodes `paeth` on the GPU, one band of whole rows of patches at a time.

use super::super::device::buffers::bind_range;
use super::super::device::context::DeviceContext;
use super::super::device::passes::Passes;
use super::super::device::submission::Download;
use super::super::wgpu::{self, BufferUsages as Usage};
use super::frame::{Frame, FrameSource};
use crate::container::{FileWriter, Header};
use crate::cpu;
use crate::error::{Error, Result};
use crate::gpu_plan::device::ALIGNMENT;
use crate::gpu_plan::kernel::Kernel;
use crate::gpu_plan::paeth_encoder::{
    self, BandHead, COUNTER_BYTES, PaethBand, PaethKernel, PixelInput,
};
use crate::options::EncodeOptions;
use std::ops::Range;

/// Encodes a frame. It blocks this thread while the GPU works.
pub(crate) fn encode(
    context: &DeviceContext,
    frame: &Frame,
    options: &EncodeOptions,
) -> Result<Vec<u8>> {
    let header = header_for(frame, options)?;
    let mut file = FileWriter::new(&header, &frame.metadata)?;
    let view = view_of(context, frame);
    check_readable(frame, view.as_ref())?;
    for patch_rows in bands(context, frame, &header)? {
        let band = context
            .catch_errors(|| prepare(context, frame, view.as_ref(), &header, patch_rows))??;
        band.append(context, |encoder| band.record(encoder, None), &mut file)?;
    }
    cpu::finish(file)
}

/// Does what [`encode`] does, but yields while the GPU works.
pub(crate) async fn encode_async(
    context: &DeviceContext,
    frame: &Frame<'_>,
    options: &EncodeOptions,
) -> Result<Vec<u8>> {
    let header = header_for(frame, options)?;
    let mut file = FileWriter::new(&header, &frame.metadata)?;
    let view = context.catch_errors_async(|| create_view(context, frame)).await.unwrap_or(None);
    check_readable(frame, view.as_ref())?;
    for patch_rows in bands(context, frame, &header)? {
        let prepare = || prepare(context, frame, view.as_ref(), &header, patch_rows);
        let band = context.catch_errors_async(prepare).await??;
        let record = |encoder: &mut wgpu::CommandEncoder| {
            band.record(encoder, None);
            Ok(band.download(0..band.head_bytes))
        };
        let views = context.run_async(record).await?;
        let head = BandHead::parse(&views[0], band.workgroups)?;
        let payload = context.run_async(|_| Ok(band.download(head.payload_range()))).await?;
        head.append(&mut file, &payload[0])?;
    }
    cpu::finish(file)
}

pub(crate) fn header_for(frame: &Frame, options: &EncodeOptions) -> Result<Header> {
    frame.metadata.check(Some(frame.pixel_type)).map_err(Error::invalid)?;
    Header::new(options, frame.width, frame.height, frame.pixel_type)
}

/// Gives the rows of patches of each band.
pub(crate) fn bands(
    context: &DeviceContext,
    frame: &Frame,
    header: &Header,
) -> Result<Vec<Range<usize>>> {
    paeth_encoder::bands(&context.limits, header, frame.row_stride())
}

/// Gives a view through which a shader reads the stored bits of a frame's texture, if it allows one. wgpu does
/// not tell a texture's view formats, except by refusing a view.
pub(crate) fn view_of(context: &DeviceContext, frame: &Frame) -> Option<wgpu::TextureView> {
    context.catch_errors(|| create_view(context, frame)).unwrap_or(None)
}

fn create_view(context: &DeviceContext, frame: &Frame) -> Option<wgpu::TextureView> {
    let FrameSource::Texture { texture, layer } = frame.source else { return None };
    // OpenGL has no view of a single layer.
    let is_gl = context.device.adapter_info().backend == wgpu::Backend::Gl;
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
    Some(texture.create_view(&descriptor))
}

/// Fails if a frame's texture can be neither viewed nor copied.
fn check_readable(frame: &Frame, view: Option<&wgpu::TextureView>) -> Result<()> {
    if let FrameSource::Texture { texture, .. } = frame.source
        && view.is_none()
        && !texture.usage().contains(wgpu::TextureUsages::COPY_SRC)
    {
        return Err(Error::invalid(
            "the texture needs the usage COPY_SRC: reading it in place takes TEXTURE_BINDING, \
             a view format without sRGB and, on OpenGL, a single layer",
        ));
    }
    Ok(())
}

/// Makes a band's buffers and binds them. Call it within [`DeviceContext::catch_errors`].
pub(crate) fn prepare<'a>(
    context: &DeviceContext,
    frame: &Frame<'a>,
    view: Option<&wgpu::TextureView>,
    header: &Header,
    patch_rows: Range<usize>,
) -> Result<PreparedBand<'a>> {
    let top = patch_rows.start as u32 * header.patch_height;
    let band = PaethBand::new(header, patch_rows);
    let stride = frame.row_stride();
    let pixel_bytes = u64::from(band.height - 1) * stride + frame.row_bytes();
    let in_buffer = |buffer, start: u64| {
        let bytes = start - start % ALIGNMENT..(start + pixel_bytes).next_multiple_of(4);
        (PixelInput::Buffer, bind_range(buffer, &bytes), (start % ALIGNMENT) as u32)
    };
    let mut copy = None;
    let (input, pixels, source_at) = match (frame.source, view) {
        (FrameSource::Buffer { buffer, offset, .. }, _) => {
            in_buffer(buffer, offset + u64::from(top) * stride)
        }
        (FrameSource::Texture { texture, .. }, Some(view)) => {
            let is_uint =
                texture.format().sample_type(None, None) == Some(wgpu::TextureSampleType::Uint);
            let input = if is_uint { PixelInput::UintTexture } else { PixelInput::UnormTexture };
            (input, wgpu::BindingResource::TextureView(view), top)
        }
        (FrameSource::Texture { texture, layer }, None) => {
            let size = pixel_bytes.next_multiple_of(4);
            let origin = wgpu::Origin3d { x: 0, y: top, z: layer };
            let copy = copy.insert(FrameCopy {
                from: wgpu::TexelCopyTextureInfo { origin, ..texture.as_image_copy() },
                to: context.buffer("l3 frame", size, Usage::STORAGE | Usage::COPY_DST),
                bytes_per_row: stride as u32,
                size: wgpu::Extent3d {
                    width: band.width,
                    height: band.height,
                    depth_or_array_layers: 1,
                },
            });
            in_buffer(&copy.to, 0)
        }
    };
    let band = PaethBand {
        source_at,
        row_stride: stride as u32,
        pixel_stride: frame.pixel_stride,
        is_bgr: frame.is_bgr.into(),
        ..band
    };

    // These buffers are the band's own, and not the context's scratch, because a second submission reads `output`.
    let uniform =
        context.buffer("l3 band", size_of::<PaethBand>() as u64, Usage::UNIFORM | Usage::COPY_DST);
    context.queue.write_buffer(&uniform, 0, bytemuck::bytes_of(&band));
    let scratch = context.buffer("l3 patches", band.scratch_bytes(), Usage::STORAGE);
    let head_bytes = COUNTER_BYTES + band.index_bytes();
    let usage = Usage::STORAGE | Usage::COPY_SRC;
    let output = context.buffer("l3 body", head_bytes + band.scratch_bytes(), usage);

    let kernel = PaethKernel {
        channels: header.pixel_type.channels(),
        bits: header.pixel_type.coded_bits(),
        input,
    };
    let body = bind_range(&output, &(COUNTER_BYTES..output.size()));
    let counter = bind_range(&output, &(0..COUNTER_BYTES));
    let resources =
        [uniform.as_entire_binding(), pixels, scratch.as_entire_binding(), body, counter];
    let kernel = context.bind(Kernel::EncodePaeth(kernel), resources)?;
    let mut passes = Passes::default();
    let mut workgroups = 0;
    for (step, grid) in band.grids().into_iter().enumerate() {
        // Only the first step reads the pixels.
        let bytes = if step == 0 { band.scratch_bytes() } else { 0 };
        passes.launch(&context.limits, kernel.launch(step, grid, bytes));
        workgroups += grid[0] * grid[1];
    }
    Ok(PreparedBand { copy, passes, workgroups, output, head_bytes })
}

/// The copy to a buffer that a texture needs if a shader cannot read it as it is stored.
struct FrameCopy<'a> {
    from: wgpu::TexelCopyTextureInfo<'a>,
    to: wgpu::Buffer,
    bytes_per_row: u32,
    size: wgpu::Extent3d,
}

/// A band with its buffers. Its count of finished workgroups starts at 0 because the buffer is new, so its output
/// is accepted only if it was recorded exactly once.
pub(crate) struct PreparedBand<'a> {
    copy: Option<FrameCopy<'a>>,
    passes: Passes,
    workgroups: u32,
    /// This buffer holds the count of finished workgroups, the band's index, and then its payload.
    output: wgpu::Buffer,
    /// The count and the index take this many bytes.
    head_bytes: u64,
}

impl PreparedBand<'_> {
    /// Gives the bytes of its two large buffers, the scratch and the output.
    #[cfg(feature = "cli")]
    pub fn buffer_bytes(&self) -> u64 {
        2 * self.output.size() - self.head_bytes
    }

    pub fn record(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        timestamps: Option<wgpu::ComputePassTimestampWrites>,
    ) {
        if let Some(FrameCopy { from, to, bytes_per_row, size }) = &self.copy {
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
        self.passes.record(encoder, timestamps);
    }

    /// Submits what `record` encodes, and appends the band's patches to the file. The index crosses first, and
    /// tells how much payload must follow. Gives the bytes of both.
    pub fn append(
        &self,
        context: &DeviceContext,
        record: impl FnOnce(&mut wgpu::CommandEncoder),
        file: &mut FileWriter,
    ) -> Result<u64> {
        let views = context.run(|encoder| {
            record(encoder);
            Ok(self.download(0..self.head_bytes))
        })?;
        let head = BandHead::parse(&views[0], self.workgroups)?;
        let payload = context.run(|_| Ok(self.download(head.payload_range())))?;
        head.append(file, &payload[0])?;
        Ok(head.payload_range().end)
    }

    fn download(&self, bytes: Range<u64>) -> Vec<Download> {
        vec![Download { buffer: self.output.clone(), bytes }]
    }
}
