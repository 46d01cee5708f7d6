//! Measures images on the GPU: the kernels alone, and with the transfers around them.

use super::gpu_clock::{WARM_UP, gpu_only, time_decode, time_on_gpu};
use super::images::{ImageBench, Timing};
use super::measurement::{Measurement, median_seconds};
use anyhow::{Result, ensure};
use l3_codec::gpu::{Frame, GpuDecoder, GpuEncoder, GpuImage};
use l3_codec::instrument::{self, PreparedDecode};
use l3_codec::{Backend, EncodeOptions, Image, PixelType};
use wgpu::util::DeviceExt;
use wgpu::{BufferUsages as Usage, ComputePassTimestampWrites as Timestamps};

impl ImageBench<'_> {
    /// Measures decoding with the coded bytes already on the GPU.
    pub fn gpu_resident(&self, gpu: &GpuDecoder, files: &[Vec<u8>]) -> Result<Measurement> {
        let mut warm_up = WARM_UP;
        let measurement = self.over_batches("decode", files, |order, batch| {
            let (decode, images) = PreparedDecode::to_buffers(gpu, batch)?;
            let seconds = time_decode(gpu, warm_up, decode)?;
            warm_up = WARM_UP / 20;
            self.verify_buffers(gpu, order, images)?;
            Ok(seconds)
        })?;
        Ok(gpu_only(gpu, measurement))
    }

    /// Measures encoding from buffers, or from RGBA8 textures whose alpha is ignored. The first
    /// result is the kernels alone, and the second is whole calls, which end with a file in host memory.
    /// There are no results if the GPU cannot encode these images.
    pub fn gpu_encode(
        &self,
        gpu: &GpuDecoder,
        options: &EncodeOptions,
        from_textures: bool,
    ) -> Result<Vec<Measurement>> {
        let can_encode = |image: &Image| {
            if from_textures {
                image.pixel_type() == PixelType::RGB8
            } else {
                image.pixel_type().depth() >= 8 && image.pixels().len() <= 128 << 20
            }
        };
        if !self.images.iter().all(|input| can_encode(&input.image)) {
            return Ok(Vec::new());
        }
        let files = self.encode_as_on_gpu(options)?;
        let encoder = GpuEncoder::from_device(gpu.device().clone(), gpu.queue().clone());
        let mut measurements = Vec::new();
        for operation in ["encode", "encode+download"] {
            let measurement = self.over_batches(operation, &files, |order, expected| {
                let images: Vec<_> = order.iter().map(|&index| &self.images[index].image).collect();
                let upload = |image: &&Image| UploadedImage::new(gpu, image, from_textures);
                let uploads: Vec<_> =
                    instrument::catch_errors(gpu, || images.iter().map(upload).collect())?;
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
                    for frame in &frames {
                        encoder.encode(frame, options)?;
                    }
                    Ok(())
                })
            })?;
            let is_gpu_only = operation == "encode";
            measurements.push(if is_gpu_only { gpu_only(gpu, measurement) } else { measurement });
        }
        Ok(measurements)
    }

    /// Makes the files that the GPU must match, on the CPU.
    pub fn encode_as_on_gpu(&self, options: &EncodeOptions) -> l3_codec::Result<Vec<Vec<u8>>> {
        let level = l3_codec::testing::cpu_levels()[0];
        self.images.iter().map(|input| level.encode_in_one_pass(&input.image, options)).collect()
    }

    /// Measures decoding from host memory, checksums included: first to GPU memory, then back to the host.
    pub fn gpu_transfers(&self, gpu: &GpuDecoder, files: &[Vec<u8>]) -> Result<[Measurement; 2]> {
        let to_gpu = self.over_batches("upload+decode", files, |order, batch| {
            self.verify_buffers(gpu, order, gpu.decode_to_buffers(batch))?;
            median_seconds(|| all_decoded(gpu.decode_to_buffers(batch)))
        })?;
        let to_host = self.over_batches("upload+decode+download", files, |order, batch| {
            for (image, &index) in gpu.decode_batch(batch).into_iter().zip(order) {
                ensure!(image? == self.images[index].image, "image {index} came out wrong");
            }
            median_seconds(|| all_decoded(gpu.decode_batch(batch)))
        })?;
        Ok([to_gpu, to_host])
    }

    /// Splits the images into batches and takes the mean of their times. `seconds_for` is given the
    /// indices of a batch's images, and their coded files.
    fn over_batches(
        &self,
        operation: &'static str,
        files: &[Vec<u8>],
        mut seconds_for: impl FnMut(&[usize], &[&[u8]]) -> Result<f64>,
    ) -> Result<Measurement> {
        let order = self.repeated(self.batch);
        let calls = (order.len() / self.batch) as f64;
        let mut seconds = 0.0;
        for order in order.chunks(self.batch) {
            let batch: Vec<&[u8]> = order.iter().map(|&index| &files[index][..]).collect();
            seconds += seconds_for(order, &batch)? / calls;
        }
        let timing = Timing { batch: self.batch, bytes: self.raw_bytes(order) / calls, seconds };
        self.gpu_measurement(operation, files, timing)
    }

    pub fn gpu_measurement(
        &self,
        operation: &'static str,
        files: &[Vec<u8>],
        timing: Timing,
    ) -> Result<Measurement> {
        let codec = l3_codec::info(&files[0])?.mode.to_string();
        Ok(Measurement {
            backend: Backend::Gpu,
            ..self.measurement(&codec, operation, files, timing)
        })
    }

    fn verify_buffers(
        &self,
        gpu: &GpuDecoder,
        order: &[usize],
        images: Vec<l3_codec::Result<GpuImage>>,
    ) -> Result<()> {
        for (image, &index) in images.into_iter().zip(order) {
            let (image, expected) = (image?, self.images[index].image.pixels());
            let bytes = image.offset()..image.offset() + expected.len().next_multiple_of(4) as u64;
            let pixels = instrument::download(gpu, image.buffer(), bytes)?;
            ensure!(pixels.starts_with(expected), "image {index} came out wrong on the GPU");
        }
        Ok(())
    }
}

fn all_decoded<T>(results: Vec<l3_codec::Result<T>>) -> Result<()> {
    Ok(results.into_iter().try_for_each(|result| result.map(drop))?)
}

/// An image on the GPU, for the encoder. Only an RGB8 image can be in a texture.
pub enum UploadedImage {
    Buffer(wgpu::Buffer),
    Texture(wgpu::Texture),
}

impl UploadedImage {
    pub fn new(gpu: &GpuDecoder, image: &Image, as_texture: bool) -> Self {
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

    pub fn frame(&self, image: &Image) -> Result<Frame<'_>> {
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

/// Returns the seconds that the kernels take to encode all the frames.
fn time_encodes(
    gpu: &GpuDecoder,
    encoder: &GpuEncoder,
    frames: &[Frame],
    options: &EncodeOptions,
) -> Result<f64> {
    let mut bands = Vec::new();
    for frame in frames {
        bands.extend(instrument::prepare_frame_encode(gpu, encoder, frame, options)?);
    }
    time_on_gpu(gpu, WARM_UP, &|commands, writes| {
        for (number, band) in bands.iter().enumerate() {
            // The first band writes the opening timestamp, and the last band the closing one.
            let (is_first, is_last) = (number == 0, number + 1 == bands.len());
            let writes = writes.as_ref().filter(|_| is_first || is_last).map(|writes| Timestamps {
                query_set: writes.query_set,
                beginning_of_pass_write_index: writes
                    .beginning_of_pass_write_index
                    .filter(|_| is_first),
                end_of_pass_write_index: writes.end_of_pass_write_index.filter(|_| is_last),
            });
            band(commands, writes);
        }
    })
}
