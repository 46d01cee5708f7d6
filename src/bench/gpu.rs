//! GPU measurements: the kernels alone, and with the transfers around them.

use super::gpu_clock::{Timestamps, WARM_UP, clock, time_on_gpu, time_work};
use super::{Bench, Figure, Timing, median_seconds};
use crate::gpu::device::context::Download;
use crate::gpu::encode::paeth::{self, header_for};
use crate::gpu::{Frame, GpuDecoder, GpuEncoder, GpuImage};
use crate::{Backend, EncodeOptions, Image, Mode, PixelType};
use anyhow::{Result, ensure};
use wgpu::BufferUsages as Usage;
use wgpu::util::DeviceExt;

impl Bench<'_> {
    /// Decoding with the coded bytes already on the GPU.
    pub fn gpu_resident(&self, gpu: &GpuDecoder, options: &EncodeOptions) -> Result<Figure> {
        let files = self.encode_all(options)?;
        let mut warm_up = WARM_UP;
        let figure = self.over_batches("decode", &files, |order, batch| {
            let (work, images) = gpu.prepare_buffers(batch)?;
            let seconds = time_work(gpu, warm_up, work)?;
            warm_up = WARM_UP / 20;
            self.verify_buffers(gpu, order, images)?;
            Ok(seconds)
        })?;
        Ok(Figure { threads: 0, clock: clock(gpu), ..figure })
    }

    /// Encoding `paeth` from buffers or, as RGBA8 less its alpha, from textures: the GPU's share,
    /// and whole calls, which end with a file in host memory. Nothing if it cannot take the images.
    pub fn gpu_encode(&self, gpu: &GpuDecoder, from_textures: bool) -> Result<Vec<Figure>> {
        let can_encode = |image: &Image| match from_textures {
            true => image.pixel_type() == PixelType::RGB8,
            false => image.pixel_type().depth() >= 8 && image.pixels().len() <= 128 << 20,
        };
        if !self.samples.iter().all(|sample| can_encode(&sample.image)) {
            return Ok(Vec::new());
        }
        let options = &EncodeOptions::default().mode(Mode::Paeth);
        let files = self.encode_all(options)?;
        let encoder = GpuEncoder::from_device(gpu.device().clone(), gpu.queue().clone());
        let mut figures = Vec::new();
        for operation in ["encode", "encode+download"] {
            let figure = self.over_batches(operation, &files, |order, expected| {
                let images: Vec<_> =
                    order.iter().map(|&sample| &self.samples[sample].image).collect();
                let upload = || {
                    images.iter().map(|image| Uploaded::new(gpu, image, from_textures)).collect()
                };
                let uploads: Vec<_> = gpu.context.catch_errors(upload)?;
                let frames =
                    uploads.iter().zip(images).map(|(uploaded, image)| uploaded.frame(image));
                let frames = frames.collect::<Result<Vec<_>>>()?;
                for (frame, file) in frames.iter().zip(expected) {
                    ensure!(
                        encoder.encode(frame, options)? == *file,
                        "the GPU encoded other bytes"
                    );
                }
                if operation == "encode" {
                    return time_encodes(gpu, &encoder, &frames, options);
                }
                median_seconds(|| {
                    Ok(frames
                        .iter()
                        .try_for_each(|frame| encoder.encode(frame, options).map(drop))?)
                })
            })?;
            figures.push(figure);
        }
        (figures[0].threads, figures[0].clock) = (0, clock(gpu));
        Ok(figures)
    }

    /// Decoding from host memory, checksums included: to GPU memory, and back to the host.
    pub fn gpu_transfers(&self, gpu: &GpuDecoder, options: &EncodeOptions) -> Result<[Figure; 2]> {
        let files = self.encode_all(options)?;
        let to_gpu = self.over_batches("upload+decode", &files, |order, batch| {
            self.verify_buffers(gpu, order, gpu.decode_to_buffers(batch))?;
            median_seconds(|| all_decoded(gpu.decode_to_buffers(batch)))
        })?;
        let to_host = self.over_batches("upload+decode+download", &files, |order, batch| {
            for (image, &sample) in gpu.decode_batch(batch).into_iter().zip(order) {
                ensure!(image? == self.samples[sample].image, "image {sample} came out wrong");
            }
            median_seconds(|| all_decoded(gpu.decode_batch(batch)))
        })?;
        Ok([to_gpu, to_host])
    }

    /// The mean of `seconds_for` each batch, which it gets as sample numbers and as files.
    fn over_batches(
        &self,
        operation: &'static str,
        files: &[Vec<u8>],
        mut seconds_for: impl FnMut(&[usize], &[&[u8]]) -> Result<f64>,
    ) -> Result<Figure> {
        let order = self.repeated(self.batch);
        let calls = (order.len() / self.batch) as f64;
        let mut seconds = 0.0;
        for order in order.chunks(self.batch) {
            let batch: Vec<&[u8]> = order.iter().map(|&sample| &files[sample][..]).collect();
            seconds += seconds_for(order, &batch)? / calls;
        }
        let timing = Timing { batch: self.batch, bytes: self.raw_bytes(order) / calls, seconds };
        self.gpu_figure(operation, files, timing)
    }

    pub(super) fn gpu_figure(
        &self,
        operation: &'static str,
        files: &[Vec<u8>],
        timing: Timing,
    ) -> Result<Figure> {
        let codec = crate::info(&files[0])?.mode.to_string();
        Ok(Figure { backend: Backend::Gpu, ..self.figure(&codec, operation, files, timing) })
    }

    fn verify_buffers(
        &self,
        gpu: &GpuDecoder,
        order: &[usize],
        images: Vec<crate::Result<GpuImage>>,
    ) -> Result<()> {
        for (image, &sample) in images.into_iter().zip(order) {
            let (image, expected) = (image?, self.samples[sample].image.pixels());
            let bytes = image.offset()..image.offset() + expected.len().next_multiple_of(4) as u64;
            let download = Download { buffer: image.buffer().clone(), bytes };
            let views = gpu.context.run(|_| Ok(vec![download]))?;
            ensure!(views[0].starts_with(expected), "image {sample} came out wrong on the GPU");
        }
        Ok(())
    }
}

fn all_decoded<T>(results: Vec<crate::Result<T>>) -> Result<()> {
    Ok(results.into_iter().try_for_each(|result| result.map(drop))?)
}

enum Uploaded {
    Buffer(wgpu::Buffer),
    Texture(wgpu::Texture),
}

impl Uploaded {
    fn new(gpu: &GpuDecoder, image: &Image, as_texture: bool) -> Self {
        if !as_texture {
            let descriptor = wgpu::util::BufferInitDescriptor {
                label: None,
                contents: image.pixels(),
                usage: Usage::STORAGE,
            };
            return Self::Buffer(gpu.device().create_buffer_init(&descriptor));
        }
        let descriptor = wgpu::TextureDescriptor {
            label: None,
            size: wgpu::Extent3d {
                width: image.width(),
                height: image.height(),
                depth_or_array_layers: 1,
            },
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format: wgpu::TextureFormat::Rgba8Unorm,
            usage: wgpu::TextureUsages::TEXTURE_BINDING,
            view_formats: &[],
            texture_binding_view_dimension: None,
        };
        let rgba: Vec<[u8; 4]> =
            image.pixels().as_chunks().0.iter().map(|&[r, g, b]| [r, g, b, 255]).collect();
        Self::Texture(gpu.device().create_texture_with_data(
            gpu.queue(),
            &descriptor,
            Default::default(),
            rgba.as_flattened(),
        ))
    }

    fn frame(&self, image: &Image) -> Result<Frame<'_>> {
        let stride = (image.pixels().len() / image.height() as usize) as u64;
        let frame = match self {
            Self::Buffer(buffer) => Frame::from_buffer(
                buffer,
                0,
                stride,
                (image.width(), image.height()),
                image.pixel_type(),
            )?,
            Self::Texture(texture) => Frame::from_texture(texture, 0)?.without_alpha(),
        };
        Ok(frame.with_metadata(image.metadata().clone()))
    }
}

fn time_encodes(
    gpu: &GpuDecoder,
    encoder: &GpuEncoder,
    frames: &[Frame],
    options: &EncodeOptions,
) -> Result<f64> {
    let mut bands = Vec::new();
    for frame in frames {
        let header = header_for(frame, options)?;
        let view = paeth::view_of(&encoder.context, frame);
        for rows in paeth::bands(&encoder.context, frame, &header)? {
            bands.push(gpu.context.catch_errors(|| {
                paeth::prepare(&encoder.context, frame, view.as_ref(), &header, rows)
            })??);
        }
    }
    time_on_gpu(gpu, WARM_UP, &|commands, writes| {
        for (number, band) in bands.iter().enumerate() {
            let (is_first, is_last) = (number == 0, number + 1 == bands.len());
            let writes = writes.as_ref().filter(|_| is_first || is_last).map(|writes| Timestamps {
                query_set: writes.query_set,
                beginning_of_pass_write_index: writes
                    .beginning_of_pass_write_index
                    .filter(|_| is_first),
                end_of_pass_write_index: writes.end_of_pass_write_index.filter(|_| is_last),
            });
            band.record(commands, writes);
        }
    })
}
