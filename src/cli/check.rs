//! `devices --check`: runs every kind of shader on an adapter, and compares its output with the CPU's.

use crate::cli::bench::arrays::ArrayBench;
use crate::cli::bench::gpu_clock::new_buffer;
use anyhow::{Context, Result, bail, ensure};
use l3_codec::gpu::{Frame, GpuDecoder, GpuEncoder, Target};
use l3_codec::tensor::DType;
use l3_codec::testing::{Shape, decode_block, encode_block};
use l3_codec::{
    Backend, Channels, Decoder, Element, EncodeOptions, Image, Layout, Mode, PixelType, View,
};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use wgpu::BufferUsages as Usage;

/// The test picture is wider than the strip of 256 columns that a group of shader invocations decodes
/// together, and has partial patches at its right and bottom edges.
const WIDTH: u32 = 331;
const HEIGHT: u32 = 75;
/// A row of this many 4-byte texels needs no padding to be copied out of a texture.
const CROP_WIDTH: u32 = 320;

/// Opens a device with wgpu's default limits. It has the features that the library would ask for, so it
/// uploads in the same way.
pub fn open(adapter: &wgpu::Adapter) -> Result<GpuDecoder> {
    let required_features = l3_codec::instrument::helpful_features(adapter);
    let required_limits = wgpu::Limits::defaults().or_worse_values_from(&adapter.limits());
    let descriptor =
        wgpu::DeviceDescriptor { required_features, required_limits, ..Default::default() };
    let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))?;
    Ok(GpuDecoder::from_device(device, queue))
}

/// Fails at the first wrong output, with an error that says what was being checked.
pub fn run(gpu: &GpuDecoder) -> Result<()> {
    let (sender, errors) = mpsc::channel();
    gpu.device().on_uncaptured_error(Arc::new(move |error| _ = sender.send(error.to_string())));
    for &mode in Mode::IN_CONTAINER {
        let result = check_mode(gpu, &options_for(mode));
        if let Ok(error) = errors.try_recv() {
            bail!("{mode}: {error}");
        }
        result.context(mode)?;
    }
    for mode in Mode::with_gpu_encoder() {
        check_encoder(gpu, mode).with_context(|| format!("encoding {mode}"))?;
    }
    check_arrays(gpu).context("arrays")?;
    check_learned_bytes(gpu).context("learned bytes")
}

/// The block has more streams than learn in a step, and a table that they overflow.
fn check_learned_bytes(gpu: &GpuDecoder) -> Result<()> {
    let plain = &picture(PixelType::GRAY8)?.into_pixels()[..18_000];
    let shape =
        Shape { bytes: plain.len(), stride: 12, sample_bytes: 2, stream_bits: 9, table_bits: 12 };
    let on_gpu = l3_codec::testing::only_on(GpuDecoder::from_device(
        gpu.device().clone(),
        gpu.queue().clone(),
    ));
    let block = encode_block(&on_gpu, &shape, plain)?;
    ensure!(
        block == encode_block(&Decoder::new(Backend::Cpu)?, &shape, plain)?,
        "the block came out wrong"
    );
    ensure!(decode_block(&on_gpu, &block)?.1 == plain, "the bytes came out wrong");
    Ok(())
}

/// Gives options that make a file of this mode from any picture, and at once.
fn options_for(mode: Mode) -> EncodeOptions {
    let options = EncodeOptions::default().mode(mode);
    // This seed gives the default size of network, with weights all over their range.
    if mode == Mode::Learned {
        l3_codec::testing::with_arbitrary_network(options, 3)
    } else {
        options
    }
}

/// Makes a picture with flat, smooth, noisy and striped regions, which together use every coding tool.
fn picture(pixel: PixelType) -> Result<Image> {
    let mut pixels = Vec::new();
    for (y, x) in (0..HEIGHT).flat_map(|y| (0..WIDTH).map(move |x| (y, x))) {
        for channel in 0..u32::from(pixel.channels()) {
            let noise = crc32fast::hash(&(pixels.len() * pixels.len()).to_le_bytes());
            let sample = match (x / 48 + y / 32) % 4 {
                0 => 200 + channel,
                1 => x * x / 64 + y * channel + noise % (2 + y % 32),
                2 => noise,
                _ => (x + y) / 7 % 3 * 90,
            };
            pixels.extend(&sample.to_le_bytes()[..usize::from(pixel.depth() / 8)]);
        }
    }
    Ok(Image::new(WIDTH, HEIGHT, pixel, pixels)?)
}

fn check_mode(gpu: &GpuDecoder, options: &EncodeOptions) -> Result<()> {
    for pixel in [PixelType::RGB8, PixelType::GRAY16] {
        let image = picture(pixel)?;
        let decoded = gpu.decode_batch(&[l3_codec::encode(&image, options)?]).remove(0);
        ensure!(decoded.context(pixel)? == image, "{pixel} came out wrong");
    }

    let file = l3_codec::encode(&picture(PixelType::RGB8)?, options)?;
    let views = [View::new(&file[..]).crop(8, -2, CROP_WIDTH, HEIGHT).flip(true)];
    let layout = |channels, element| Layout::new(CROP_WIDTH, HEIGHT, channels, element);

    let tensor = layout(Channels::Rgb, Element::F16).planar(true).normalize(&[0.45], &[0.22]);
    let buffer = new_buffer(gpu, tensor.bytes_for(1)?, Usage::STORAGE | Usage::COPY_SRC)?;
    compare(gpu, &views, &tensor, &Target::buffer(&buffer, 0, &tensor)?, |encoder, copy| {
        encoder.copy_buffer_to_buffer(&buffer, 0, copy, 0, copy.size());
    })
    .context("a crop to a tensor")?;

    let texture = gpu.device().create_texture(&wgpu::TextureDescriptor {
        label: None,
        size: wgpu::Extent3d { width: CROP_WIDTH, height: HEIGHT, depth_or_array_layers: 1 },
        mip_level_count: 1,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format: wgpu::TextureFormat::Rgba8Unorm,
        usage: wgpu::TextureUsages::STORAGE_BINDING | wgpu::TextureUsages::COPY_SRC,
        view_formats: &[],
        texture_binding_view_dimension: None,
    });
    let texels = layout(Channels::Rgba, Element::U8);
    compare(gpu, &views, &texels, &Target::texture(&texture)?, |encoder, buffer| {
        let layout = wgpu::TexelCopyBufferLayout {
            bytes_per_row: Some(4 * CROP_WIDTH),
            ..Default::default()
        };
        let copy = wgpu::TexelCopyBufferInfo { buffer, layout };
        encoder.copy_texture_to_buffer(texture.as_image_copy(), copy, texture.size());
    })
    .context("a crop to a texture")
}

/// Decodes the views to a target, and compares that with the reference decoder. `read_back` must copy
/// the target to the buffer that it is given, arranged as `layout` says.
fn compare(
    gpu: &GpuDecoder,
    views: &[View<&[u8]>],
    layout: &Layout,
    target: &Target,
    read_back: impl FnOnce(&mut wgpu::CommandEncoder, &wgpu::Buffer),
) -> Result<()> {
    let mut expected = vec![0; layout.bytes_for(1)? as usize];
    Decoder::new(Backend::Reference)?.decode_batch_into(views, layout, &mut expected)?.remove(0)?;

    let copy = new_buffer(gpu, expected.len() as u64, Usage::MAP_READ | Usage::COPY_DST)?;
    let mut encoder = gpu.device().create_command_encoder(&Default::default());
    let status = gpu.record(&mut encoder, views, target)?;
    read_back(&mut encoder, &copy);
    encoder.map_buffer_on_submit(&copy, wgpu::MapMode::Read, .., drop);
    gpu.queue().submit([encoder.finish()]);
    status.wait().remove(0)?;
    gpu.device().poll(wgpu::PollType::wait_indefinitely())?;
    ensure!(*copy.get_mapped_range(..)? == *expected, "it came out wrong");
    Ok(())
}

fn check_encoder(gpu: &GpuDecoder, mode: Mode) -> Result<()> {
    let options = options_for(mode);
    let file = l3_codec::encode(&picture(PixelType::RGB8)?, &options)?;
    let image = gpu.decode_to_buffers(&[&file]).remove(0)?;
    let (size, stride) = ((WIDTH, HEIGHT), 3 * u64::from(WIDTH));
    let frame = Frame::from_buffer(image.buffer(), image.offset(), stride, size, PixelType::RGB8)?;
    let encoder = GpuEncoder::from_device(gpu.device().clone(), gpu.queue().clone());
    ensure!(encoder.encode(&frame, &options)? == file, "the file came out wrong");
    Ok(())
}

/// Runs every array shader on noise, on skewed values and on values that are half zeros, which between
/// them use every way of coding an array. The benchmark compares the output with the CPU's.
fn check_arrays(gpu: &GpuDecoder) -> Result<()> {
    let mut arrays = Vec::new();
    for dtype in [DType::U8, DType::BF16, DType::F32, DType::F64] {
        for (top_bits, zeros) in [(0xff, 0), (0x83, 0), (0x83, 128)] {
            let noise = |at: usize| crc32fast::hash(&(at * at).to_le_bytes()) as u8;
            let byte = |at: usize| match (at / dtype.bytes(), (at + 1) % dtype.bytes()) {
                (element, _) if noise(element) < zeros => 0,
                (_, 0) => noise(at + 99) & top_bits,
                _ => noise(at + 99),
            };
            arrays.push(((0..20_001 * dtype.bytes()).map(byte).collect(), dtype));
        }
    }
    ArrayBench { arrays }.gpu(gpu, Duration::ZERO).map(drop)
}
