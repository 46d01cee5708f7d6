//! Turns the plan for a frame into commands, one band at a time. All buffers come from the context, which keeps them.

use super::super::device::arrival::Arrival;
use super::super::device::buffers::bind_range;
use super::super::device::context::DeviceContext;
use super::super::device::passes::Passes;
use super::super::device::staging::{Filled, StagingBuffer};
use super::super::wgpu;
use super::frame::{Frame, FrameSource};
use crate::error::{Error, Result};
use crate::gpu_plan::device::ALIGNMENT;
use crate::gpu_plan::frame::{COUNTER_BYTES, EncodeBand, FrameKernel, FramePlan, PixelInput};
use crate::gpu_plan::kernel::Kernel;
use crate::options::EncodeOptions;
use std::ops::Range;
use std::time::Duration;

/// Plans a frame's bands.
pub(crate) fn plan(
    context: &DeviceContext,
    frame: &Frame,
    options: &EncodeOptions,
) -> Result<FramePlan> {
    context.check_compute()?;
    let image = (frame.width, frame.height, frame.pixel_type);
    FramePlan::new(&context.limits, options, image, &frame.metadata, frame.row_stride())
}

/// Gives some of a frame's bands their buffers.
pub(crate) fn prepare<'a>(
    context: &DeviceContext,
    frame: &Frame<'a>,
    plan: &FramePlan,
    numbers: Range<usize>,
) -> Result<Vec<PreparedBand<'a>>> {
    let view = view_of(context, frame)?;
    numbers.map(|number| PreparedBand::new(context, frame, view.as_ref(), plan, number)).collect()
}

/// Encodes a frame in rounds, so that its memory does not grow with the frame. It blocks this thread while the GPU works.
pub(crate) fn encode(
    context: &DeviceContext,
    frame: &Frame,
    options: &EncodeOptions,
) -> Result<Vec<u8>> {
    let mut plan = plan(context, frame, options)?;
    for round in plan.rounds() {
        let (bands, mut arrivals) = (prepare(context, frame, &plan, round)?, Vec::new());
        let submission = context.submit(|encoder| {
            arrivals.extend(bands.into_iter().map(|band| band.record(context, encoder)));
            Ok(Vec::new())
        })?;
        submission.wait()?;
        let outputs = arrivals.into_iter().map(|band| band.wait_within(Duration::MAX)?.read());
        plan.append(&outputs.collect::<Result<Vec<_>>>()?)?;
    }
    plan.finish()
}

/// Does what [`encode`] does, for an image in host memory.
#[cfg(not(target_family = "wasm"))]
pub(crate) fn encode_image(
    context: &DeviceContext,
    image: &crate::Image<&[u8]>,
    options: &EncodeOptions,
) -> Result<Vec<u8>> {
    let (pixels, size) = (image.pixels(), (image.width(), image.height()));
    let bytes = pixels.len().next_multiple_of(4) as u64;
    if bytes > context.limits.binding_bytes {
        return Err(Error::too_large("the image exceeds what the GPU binds"));
    }
    let upload = context.coded.take(bytes)?;
    upload.mapped(0..bytes)?.slice(..pixels.len()).copy_from_slice(pixels);
    context.unmap(std::slice::from_ref(&upload))?;
    let stride = pixels.len() as u64 / u64::from(size.1);
    let frame = Frame::from_buffer(&upload.device, 0, stride, size, image.pixel_type())?;
    context.submit(|encoder| {
        upload.send(encoder);
        Ok(Vec::new())
    })?;
    let file = encode(context, &frame.with_metadata(image.metadata().clone()), options);
    // The buffer is mapped again, and so becomes free, only once the kernels have read it.
    context.submit(|encoder| {
        upload.free_after(encoder);
        Ok(Vec::new())
    })?;
    file
}

/// A band with all its buffers. Its commands come in parts, so that a benchmark can time the kernels alone.
pub(crate) struct PreparedBand<'a> {
    uniform: StagingBuffer,
    copy: Option<FrameCopy<'a>>,
    passes: Passes,
    /// All bands share this scratch buffer, so each is copied to its `download` before the next one runs.
    output: wgpu::Buffer,
    pub download: StagingBuffer,
}

/// The copy to a buffer that a texture needs if a shader cannot read it as it is stored.
struct FrameCopy<'a> {
    from: wgpu::TexelCopyTextureInfo<'a>,
    to: wgpu::Buffer,
    bytes_per_row: u32,
    size: wgpu::Extent3d,
}

/// Gives a view through which a shader reads the stored bits of a frame's texture, unless it must be copied.
fn view_of(context: &DeviceContext, frame: &Frame) -> Result<Option<wgpu::TextureView>> {
    let FrameSource::Texture { texture, layer } = frame.source else { return Ok(None) };
    let can_copy = texture.usage().contains(wgpu::TextureUsages::COPY_SRC);
    let plain_format = texture.format().remove_srgb_suffix();
    let can_view = texture.usage().contains(wgpu::TextureUsages::TEXTURE_BINDING)
        && match context.device.adapter_info().backend {
            // OpenGL has no view of a single layer.
            wgpu::Backend::Gl => texture.depth_or_array_layers() == 1,
            // wgpu tells a texture's view formats only by refusing a view, and a browser does so too late.
            wgpu::Backend::BrowserWebGpu => !can_copy || texture.format() == plain_format,
            _ => true,
        };
    let descriptor = wgpu::TextureViewDescriptor {
        format: Some(plain_format),
        dimension: Some(wgpu::TextureViewDimension::D2),
        usage: Some(wgpu::TextureUsages::TEXTURE_BINDING),
        base_array_layer: layer,
        array_layer_count: Some(1),
        ..Default::default()
    };
    let view = context.catch_errors(|| can_view.then(|| texture.create_view(&descriptor)));
    match view.unwrap_or(None) {
        None if !can_copy => Err(Error::invalid(
            "the texture needs the usage COPY_SRC: reading it in place takes TEXTURE_BINDING, \
             a view format without sRGB and, on OpenGL, a single layer",
        )),
        view => Ok(view),
    }
}

impl<'a> PreparedBand<'a> {
    fn new(
        context: &DeviceContext,
        frame: &Frame<'a>,
        view: Option<&wgpu::TextureView>,
        plan: &FramePlan,
        number: usize,
    ) -> Result<Self> {
        let (band, top) = (&plan.bands[number], number as u32 * plan.bands[0].height);
        let stride = frame.row_stride();
        let pixel_bytes = u64::from(band.height - 1) * stride + frame.row_bytes();
        let mut sizes = vec![band.scratch_bytes(), band.output_bytes()];
        if matches!(frame.source, FrameSource::Texture { .. }) && view.is_none() {
            sizes.push(pixel_bytes.next_multiple_of(4));
        }
        let scratch = context.scratch_buffers(&sizes)?;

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
                let input =
                    if is_uint { PixelInput::UintTexture } else { PixelInput::UnormTexture };
                (input, wgpu::BindingResource::TextureView(view), top)
            }
            (FrameSource::Texture { texture, layer }, None) => {
                let origin = wgpu::Origin3d { x: 0, y: top, z: layer };
                copy = Some(FrameCopy {
                    from: wgpu::TexelCopyTextureInfo { origin, ..texture.as_image_copy() },
                    to: scratch[2].clone(),
                    bytes_per_row: stride as u32,
                    size: wgpu::Extent3d {
                        width: band.width,
                        height: band.height,
                        depth_or_array_layers: 1,
                    },
                });
                in_buffer(&scratch[2], 0)
            }
        };
        let band = EncodeBand {
            source_at,
            row_stride: stride as u32,
            pixel_stride: frame.pixel_stride,
            is_bgr: frame.is_bgr.into(),
            ..*band
        };
        // The constants follow the band's description, where a binding can start.
        let mut words = bytemuck::cast_slice(&[band]).to_vec();
        words.resize(ALIGNMENT as usize / 4, 0);
        words.extend(&plan.constants);
        let uniform = context.plans.take_with(&words)?;

        let kernel = FrameKernel {
            mode: plan.header.mode,
            variant: plan.variant,
            channels: frame.pixel_type.channels(),
            bits: frame.pixel_type.coded_bits(),
            input,
        };
        let resources = [
            bind_range(&uniform.device, &(0..size_of::<EncodeBand>() as u64)),
            pixels,
            bind_range(&scratch[0], &(0..sizes[0])),
            bind_range(&scratch[1], &(COUNTER_BYTES..sizes[1])),
            bind_range(&scratch[1], &(0..COUNTER_BYTES)),
        ];
        let constants = (!plan.constants.is_empty())
            .then(|| bind_range(&uniform.device, &(ALIGNMENT..uniform.bytes)));
        let kernel =
            context.bind(Kernel::EncodeFrame(kernel), resources.into_iter().chain(constants))?;
        let mut passes = Passes::default();
        for (step, grid) in band.grids().into_iter().enumerate() {
            // Only the first step reads the pixels.
            let bytes = if step == 0 { band.scratch_bytes() } else { 0 };
            passes.launch(&context.limits, kernel.launch(step, grid, bytes));
        }
        let download = context.downloads.take(band.output_bytes())?;
        Ok(Self { uniform, copy, passes, output: scratch[1].clone(), download })
    }

    pub fn record(
        self,
        context: &DeviceContext,
        encoder: &mut wgpu::CommandEncoder,
    ) -> Arrival<Filled> {
        self.begin(encoder);
        self.run(encoder, None);
        self.finish(context, encoder)
    }

    /// Records the upload of the band's description.
    pub fn begin(&self, encoder: &mut wgpu::CommandEncoder) {
        self.uniform.send(encoder);
    }

    /// Records the kernels, which may be done any number of times.
    pub fn run(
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
        encoder.clear_buffer(&self.output, 0, Some(4));
        self.passes.record(encoder, timestamps);
    }

    /// Records the download. It takes the room for the longest patches, because the host cannot know their lengths yet.
    pub fn finish(
        self,
        context: &DeviceContext,
        encoder: &mut wgpu::CommandEncoder,
    ) -> Arrival<Filled> {
        encoder.copy_buffer_to_buffer(&self.output, 0, &self.download.host, 0, self.download.bytes);
        self.uniform.free_after(encoder);
        Arrival::after(encoder, &context.device, self.download, Ok)
    }
}
