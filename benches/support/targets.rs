//! Measures decoding RGB8 images to an application's buffers and textures: the kernel for each kind of
//! output, and a steady stream of batches.

use crate::bench::gpu_clock::{WARM_UP, gpu_only, new_buffer, time_decode};
use crate::bench::images::{ImageBench, Timing};
use crate::bench::measurement::{Measurement, median_seconds};
use anyhow::{Result, ensure};
use l3_codec::gpu::{GpuDecoder, Status, Target};
use l3_codec::instrument::{self, PreparedDecode};
use l3_codec::{Backend, Channels, Decoder, Element, EncodeOptions, Image, Layout, View};
use rayon::prelude::*;
use std::collections::VecDeque;
use std::time::{Duration, Instant};
use wgpu::{BufferUsages as Usage, TextureFormat, TextureUsages};

/// A stream's files are copies that take this much memory, so that no cache holds them.
const STREAM_BYTES: usize = 1 << 30;
const STREAM_TIME: Duration = Duration::from_secs(1);
/// A stream waits for its oldest batch once this many are unfinished.
const IN_FLIGHT: usize = 3;
/// A random crop has this many pixels on each side.
const CROP: u32 = 512;

/// What images are decoded to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// The samples are left as they are.
    Rgb8,
    /// The samples are normalised to `f16`, with a plane for each channel.
    PlanarF16,
    /// The samples are normalised to `f32`, with a plane for each channel.
    PlanarF32,
    /// Crops from scattered places are written as `PlanarF16`, and every other one is flipped.
    CropsF16,
    /// The kernel writes straight to an RGBA8 texture.
    Texture,
    /// The kernel writes straight to an RGBA8 texture that can be sampled as sRGB.
    SrgbView,
    /// The pixels are copied to an sRGB texture, which a kernel cannot write.
    SrgbTexture,
}

impl Output {
    pub const ALL: [Self; 7] = [
        Self::Rgb8,
        Self::PlanarF16,
        Self::PlanarF32,
        Self::CropsF16,
        Self::Texture,
        Self::SrgbView,
        Self::SrgbTexture,
    ];

    fn layout(self, (width, height): (u32, u32)) -> Layout {
        let tensor = |element| {
            (Layout::new(width, height, Channels::Rgb, element).planar(true))
                .normalize(&[0.485, 0.456, 0.406], &[0.229, 0.224, 0.225])
        };
        match self {
            Self::Rgb8 => Layout::new(width, height, Channels::Rgb, Element::U8),
            Self::PlanarF16 | Self::CropsF16 => tensor(Element::F16),
            Self::PlanarF32 => tensor(Element::F32),
            Self::Texture | Self::SrgbView | Self::SrgbTexture => {
                Layout::new(width, height, Channels::Rgba, Element::U8)
                    .row_stride(texture_stride(width).into())
            }
        }
    }
}

/// Returns the bytes from one row to the next when an RGBA8 texture is copied to a buffer.
fn texture_stride(width: u32) -> u32 {
    (4 * width).next_multiple_of(wgpu::COPY_BYTES_PER_ROW_ALIGNMENT)
}

/// The output of a batch. If it is a texture, the buffer serves to read it back.
struct BatchOutput {
    layout: Layout,
    target: Target,
    buffer: wgpu::Buffer,
    texture: Option<wgpu::Texture>,
}

impl BatchOutput {
    fn new(gpu: &GpuDecoder, output: Output, size: (u32, u32), count: usize) -> Result<Self> {
        let layout = output.layout(size);
        let bytes = layout.bytes_for(count)?.next_multiple_of(4);
        let usage = Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST;
        let buffer = new_buffer(gpu, bytes, usage)?;
        let (format, usage) = match output {
            Output::Texture | Output::SrgbView => {
                (TextureFormat::Rgba8Unorm, TextureUsages::STORAGE_BINDING)
            }
            Output::SrgbTexture => (TextureFormat::Rgba8UnormSrgb, TextureUsages::COPY_DST),
            _ => {
                let target = Target::buffer(&buffer, 0, &layout)?;
                return Ok(Self { layout, target, buffer, texture: None });
            }
        };
        let descriptor = wgpu::TextureDescriptor {
            label: None,
            size: wgpu::Extent3d {
                width: size.0,
                height: size.1,
                depth_or_array_layers: count as u32,
            },
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format,
            usage: usage | TextureUsages::COPY_SRC | TextureUsages::TEXTURE_BINDING,
            view_formats: if output == Output::SrgbView {
                &[TextureFormat::Rgba8UnormSrgb]
            } else {
                &[]
            },
            texture_binding_view_dimension: None,
        };
        let texture = instrument::catch_errors(gpu, || gpu.device().create_texture(&descriptor))?;
        Ok(Self { layout, target: Target::texture(&texture)?, buffer, texture: Some(texture) })
    }

    /// Compares every byte with what the CPU decodes.
    fn verify(&self, gpu: &GpuDecoder, views: &[View<&[u8]>]) -> Result<()> {
        let mut expected = vec![0; self.buffer.size() as usize];
        let cpu = Decoder::new(Backend::Cpu)?;
        cpu.decode_batch_into(views, &self.layout, &mut expected)?
            .into_iter()
            .collect::<l3_codec::Result<()>>()?;
        if let Some(texture) = &self.texture {
            let layout = wgpu::TexelCopyBufferLayout {
                offset: 0,
                bytes_per_row: Some(texture_stride(texture.width())),
                rows_per_image: Some(texture.height()),
            };
            let to = wgpu::TexelCopyBufferInfo { buffer: &self.buffer, layout };
            instrument::submit(gpu, |commands| {
                commands.copy_texture_to_buffer(texture.as_image_copy(), to, texture.size());
            })?;
        }
        let output = instrument::download(gpu, &self.buffer, 0..self.buffer.size())?;
        ensure!(*output == *expected, "the GPU's output differs from the CPU's");
        Ok(())
    }
}

/// Picks a crop within the image, at a place that depends on `number`.
fn scattered(file: &[u8], number: usize, image: (u32, u32), size: (u32, u32)) -> View<&[u8]> {
    let x = number * 389 % (image.0 - size.0 + 1) as usize;
    let y = number * 211 % (image.1 - size.1 + 1) as usize;
    View::new(file).crop(x as i32, y as i32, size.0, size.1)
}

fn rgb8_bytes((width, height): (u32, u32)) -> f64 {
    3.0 * f64::from(width) * f64::from(height)
}

impl ImageBench<'_> {
    /// Measures the kernels with the coded bytes already on the GPU. Images are cropped to the size of the
    /// smallest. Bytes are counted as RGB8, so the speeds of different outputs compare as pixel rates.
    pub fn gpu_output(
        &self,
        gpu: &GpuDecoder,
        files: &[Vec<u8>],
        output: Output,
    ) -> Result<Measurement> {
        let sizes = self.images.iter().map(|input| (input.image.width(), input.image.height()));
        let (width, height) = sizes.fold((u32::MAX, u32::MAX), |a, b| (a.0.min(b.0), a.1.min(b.1)));
        let is_cropped = output == Output::CropsF16;
        let size = if is_cropped { (CROP.min(width), CROP.min(height)) } else { (width, height) };
        // A batch of crops is longer, so that it has as many pixels as a batch of whole images.
        let batch = self.batch * ((width / size.0) * (height / size.1)) as usize;
        let view = |number: usize| {
            let crop = scattered(&files[number % files.len()], number, (width, height), size);
            crop.flip(is_cropped && number % 2 == 1)
        };
        let views: Vec<_> = (0..batch).map(view).collect();
        let destination = BatchOutput::new(gpu, output, size, batch)?;
        let seconds = time_decode(
            gpu,
            WARM_UP,
            PreparedDecode::to_target(gpu, &views, &destination.target)?,
        )?;
        destination.verify(gpu, &views)?;
        let bytes = rgb8_bytes(size) * batch as f64;
        let measurement =
            self.gpu_measurement("decode", files, Timing { batch, bytes, seconds })?;
        Ok(gpu_only(gpu, measurement))
    }

    /// Measures the mean time of a batch in a steady stream from host memory to a buffer, checksums included.
    /// With `crops`, it takes 512x512 pixels from a different place in each image.
    pub fn gpu_stream(
        &self,
        gpu: &GpuDecoder,
        files: &[Vec<u8>],
        crops: bool,
    ) -> Result<Measurement> {
        let sizes = self.images.iter().map(|input| (input.image.width(), input.image.height()));
        let largest = sizes.fold((0, 0), |a, b| (a.0.max(b.0), a.1.max(b.1)));
        let destination = BatchOutput::new(
            gpu,
            Output::Rgb8,
            if crops { (CROP, CROP) } else { largest },
            self.batch,
        )?;

        let count = STREAM_BYTES.div_ceil(files.iter().map(Vec::len).sum()) * files.len();
        let copies: Vec<_> =
            (0..count).into_par_iter().map(|at| files[at % files.len()].clone()).collect();
        let view = |number: usize| {
            let image = &self.images[number % files.len()].image;
            let whole = (image.width(), image.height());
            let size = if crops { (CROP.min(whole.0), CROP.min(whole.1)) } else { whole };
            (scattered(&copies[number % count], number, whole, size), rgb8_bytes(size))
        };
        let views = count * if crops { 256 } else { 1 };
        let (views, sizes): (Vec<_>, Vec<_>) =
            (0..views.next_multiple_of(self.batch)).map(view).unzip();
        let mut batches = views.chunks(self.batch).zip(sizes.chunks(self.batch)).cycle();

        let mut play = || -> Result<_> {
            let (started, mut in_flight) = (Instant::now(), VecDeque::new());
            let (mut calls, mut bytes) = (0.0, 0.0);
            loop {
                let (views, sizes) = batches.next().expect("it cycles");
                let mut encoder = gpu.device().create_command_encoder(&Default::default());
                in_flight.push_back(gpu.record(&mut encoder, views, &destination.target)?);
                gpu.queue().submit([encoder.finish()]);
                (calls, bytes) = (calls + 1.0, bytes + sizes.iter().sum::<f64>());
                let is_over = started.elapsed() > STREAM_TIME;
                let done = if is_over { in_flight.len() } else { in_flight.len() / IN_FLIGHT };
                in_flight.drain(..done).flat_map(Status::wait).collect::<l3_codec::Result<()>>()?;
                if is_over {
                    let seconds = started.elapsed().as_secs_f64() / calls;
                    return Ok((
                        Timing { batch: self.batch, bytes: bytes / calls, seconds },
                        views,
                    ));
                }
            }
        };
        play()?;
        let (timing, last) = play()?;
        destination.verify(gpu, last)?;
        self.gpu_measurement("stream+decode", files, timing)
    }
}

impl ImageBench<'_> {
    /// Measures one call that decodes a batch from host memory into memory that the caller keeps. Each slot has the
    /// size of the largest image, and its padding does not count.
    pub fn gpu_into_host_memory(&self, options: &EncodeOptions) -> Result<Measurement> {
        let (files, order) = (self.encode_all(options)?, self.repeated(self.batch));
        let views: Vec<_> = order.iter().map(|&index| View::new(&files[index])).collect();
        let largest = |side: fn(&Image) -> u32| {
            self.images.iter().map(|input| side(&input.image)).max().unwrap_or(1)
        };
        let layout =
            Layout::new(largest(Image::width), largest(Image::height), Channels::Rgb, Element::U8);
        let decode = |decoder: &Decoder, pixels: &mut [u8]| {
            Ok(decoder
                .decode_batch_into(&views, &layout, pixels)?
                .into_iter()
                .collect::<l3_codec::Result<()>>()?)
        };
        let [mut pixels, mut expected] =
            [(); 2].map(|()| vec![1; layout.bytes_for(views.len()).unwrap_or(0) as usize]);
        let gpu = Decoder::new(Backend::Gpu)?;
        let seconds = median_seconds(|| decode(&gpu, &mut pixels))?;
        decode(&Decoder::new(Backend::Cpu)?, &mut expected)?;
        ensure!(pixels == expected, "the batch came out wrong");
        let timing = Timing { batch: views.len(), bytes: self.raw_bytes(order), seconds };
        self.gpu_measurement("into the caller's memory", &files, timing)
    }
}
