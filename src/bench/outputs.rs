//! Decoding RGB8 images to an application's targets: the kernel for each kind, and a steady stream.

use super::gpu_clock::{WARM_UP, clock, time_work};
use super::{Bench, Figure, Timing};
use crate::gpu::device::context::Download;
use crate::gpu::{GpuDecoder, Status, Target};
use crate::{Backend, Channels, Decoder, Element, EncodeOptions, Layout, View};
use anyhow::{Result, ensure};
use rayon::prelude::*;
use std::collections::VecDeque;
use std::time::{Duration, Instant};
use wgpu::{BufferUsages as Usage, TextureFormat, TextureUsages};

/// A stream's files are copies that take this much memory, so that no cache holds them.
const STREAM_BYTES: usize = 1 << 30;
const STREAM_TIME: Duration = Duration::from_secs(1);
/// Batches that are recorded and not yet done.
const IN_FLIGHT: usize = 3;
/// The side of a random crop.
const CROP: u32 = 512;

/// What images are decoded to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// The samples as they are.
    Rgb8,
    /// Normalised, with a plane for each channel.
    PlanarF16,
    /// The same in singles.
    PlanarF32,
    /// `PlanarF16` of crops at odd places, every other one flipped.
    CropsF16,
    /// An RGBA8 texture that the kernel writes.
    Texture,
    /// An sRGB texture, which takes a copy.
    SrgbTexture,
}

impl Output {
    /// Every output.
    pub const ALL: [Self; 6] = [
        Self::Rgb8,
        Self::PlanarF16,
        Self::PlanarF32,
        Self::CropsF16,
        Self::Texture,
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
            Self::Texture | Self::SrgbTexture => {
                // The stride is that of reading it back.
                let stride = (4 * width).next_multiple_of(wgpu::COPY_BYTES_PER_ROW_ALIGNMENT);
                Layout::new(width, height, Channels::Rgba, Element::U8).row_stride(stride.into())
            }
        }
    }
}

/// A target, and the way to read it back.
struct Slots {
    layout: Layout,
    target: Target,
    buffer: wgpu::Buffer,
    texture: Option<wgpu::Texture>,
}

impl Slots {
    fn new(gpu: &GpuDecoder, output: Output, size: (u32, u32), count: usize) -> Result<Self> {
        let layout = output.layout(size);
        let bytes = layout.bytes_for(count)?.next_multiple_of(4);
        let usage = Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST;
        let buffer = gpu.context.catch_errors(|| gpu.context.buffer("slots", bytes, usage))?;
        let (format, usage) = match output {
            Output::Texture => (TextureFormat::Rgba8Unorm, TextureUsages::STORAGE_BINDING),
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
            view_formats: &[],
            texture_binding_view_dimension: None,
        };
        let texture = gpu.context.catch_errors(|| gpu.device().create_texture(&descriptor))?;
        Ok(Self { layout, target: Target::texture(&texture)?, buffer, texture: Some(texture) })
    }

    /// Compares every byte with what the CPU decodes.
    fn verify(&self, gpu: &GpuDecoder, views: &[View<&[u8]>]) -> Result<()> {
        let mut expected = vec![0; self.buffer.size() as usize];
        let cpu = Decoder::new(Backend::Cpu)?;
        cpu.decode_batch_into(views, &self.layout, &mut expected)?
            .into_iter()
            .collect::<crate::Result<()>>()?;
        let row_stride = self.layout.shape()?.row_stride as u32;
        let downloads = gpu.context.run(|encoder| {
            if let Some(texture) = &self.texture {
                let (bytes_per_row, rows_per_image) = (Some(row_stride), Some(texture.height()));
                let layout =
                    wgpu::TexelCopyBufferLayout { offset: 0, bytes_per_row, rows_per_image };
                let to = wgpu::TexelCopyBufferInfo { buffer: &self.buffer, layout };
                encoder.copy_texture_to_buffer(texture.as_image_copy(), to, texture.size());
            }
            Ok(vec![Download::whole(&self.buffer)])
        })?;
        ensure!(downloads[0][..] == expected[..], "the GPU's output differs from the CPU's");
        Ok(())
    }
}

/// A crop within the image, at a place that depends on `number`.
fn scattered(file: &[u8], number: usize, image: (u32, u32), size: (u32, u32)) -> View<&[u8]> {
    let x = number * 389 % (image.0 - size.0 + 1) as usize;
    let y = number * 211 % (image.1 - size.1 + 1) as usize;
    View::new(file).crop(x as i32, y as i32, size.0, size.1)
}

fn rgb8_bytes((width, height): (u32, u32)) -> f64 {
    3.0 * f64::from(width) * f64::from(height)
}

impl Bench<'_> {
    /// The GPU's time for the part that all images have, with the coded bytes already on it. Bytes
    /// are counted as RGB8, so figures for different outputs compare as pixel rates.
    pub fn gpu_output(
        &self,
        gpu: &GpuDecoder,
        options: &EncodeOptions,
        output: Output,
    ) -> Result<Figure> {
        let files = self.encode_all(options)?;
        let sizes = self.samples.iter().map(|sample| (sample.image.width(), sample.image.height()));
        let (width, height) = sizes.fold((u32::MAX, u32::MAX), |a, b| (a.0.min(b.0), a.1.min(b.1)));
        let is_cropped = output == Output::CropsF16;
        let size = if is_cropped { (CROP.min(width), CROP.min(height)) } else { (width, height) };
        // As many pixels as the other outputs have.
        let batch = self.batch * ((width / size.0) * (height / size.1)) as usize;
        let view = |number: usize| {
            let crop = scattered(&files[number % files.len()], number, (width, height), size);
            crop.flip(is_cropped && number % 2 == 1)
        };
        let views: Vec<_> = (0..batch).map(view).collect();
        let slots = Slots::new(gpu, output, size, batch)?;
        let seconds = time_work(gpu, WARM_UP, gpu.prepare(&views, &slots.target)?)?;
        slots.verify(gpu, &views)?;
        let bytes = rgb8_bytes(size) * batch as f64;
        let figure = self.gpu_figure("decode", &files, Timing { batch, bytes, seconds })?;
        Ok(Figure { threads: 0, clock: clock(gpu), ..figure })
    }

    /// The mean time of a batch in a steady stream from host memory to a buffer, checksums included.
    /// With `crops`, it takes 512x512 pixels from a different place in each image.
    pub fn gpu_stream(
        &self,
        gpu: &GpuDecoder,
        options: &EncodeOptions,
        crops: bool,
    ) -> Result<Figure> {
        let files = self.encode_all(options)?;
        let sizes = self.samples.iter().map(|sample| (sample.image.width(), sample.image.height()));
        let largest = sizes.fold((0, 0), |a, b| (a.0.max(b.0), a.1.max(b.1)));
        let slots =
            Slots::new(gpu, Output::Rgb8, if crops { (CROP, CROP) } else { largest }, self.batch)?;

        let count = STREAM_BYTES.div_ceil(files.iter().map(Vec::len).sum()) * files.len();
        let copies: Vec<_> =
            (0..count).into_par_iter().map(|at| files[at % files.len()].clone()).collect();
        let view = |number: usize| {
            let image = &self.samples[number % files.len()].image;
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
                in_flight.push_back(gpu.record(&mut encoder, views, &slots.target)?);
                gpu.queue().submit([encoder.finish()]);
                (calls, bytes) = (calls + 1.0, bytes + sizes.iter().sum::<f64>());
                let is_over = started.elapsed() > STREAM_TIME;
                let done = if is_over { in_flight.len() } else { in_flight.len() / IN_FLIGHT };
                in_flight.drain(..done).flat_map(Status::wait).collect::<crate::Result<()>>()?;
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
        slots.verify(gpu, last)?;
        self.gpu_figure("stream+decode", &files, timing)
    }
}
