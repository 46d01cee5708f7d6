//! The GPU encoder gives the CPU encoder's bytes.

use super::api::wgpu::util::{BufferInitDescriptor, DeviceExt};
use super::api::wgpu::{BufferUsages, TextureFormat as Format, TextureUsages};
use super::api::{Frame, GpuDecoder, GpuEncoder, PendingFile, wgpu};
use super::device::{decoder_with, tiny_limits};
use crate::support::*;
use fastrand::Rng;
use l3_codec::{Downsampling, EncodeOptions, ErrorKind, Image, Metadata, Mode, PixelType};

fn encoder_on(gpu: &GpuDecoder) -> GpuEncoder {
    GpuEncoder::from_device(gpu.device().clone(), gpu.queue().clone())
}

fn encode(image: &Image, options: &EncodeOptions) -> l3_codec::Result<Vec<u8>> {
    l3_codec::testing::cpu_levels().pop().unwrap().encode_in_one_pass(image, options)
}

fn buffer(gpu: &GpuDecoder, contents: &[u8], usage: BufferUsages) -> wgpu::Buffer {
    gpu.device().create_buffer_init(&BufferInitDescriptor { label: None, contents, usage })
}

/// Makes a texture whose second layer holds `pixels`.
fn texture(
    gpu: &GpuDecoder,
    (width, height): (u32, u32),
    format: Format,
    (usage, view_formats): (TextureUsages, &[Format]),
    pixels: &[u8],
) -> wgpu::Texture {
    let descriptor = wgpu::TextureDescriptor {
        size: wgpu::Extent3d { width, height, depth_or_array_layers: 2 },
        format,
        usage,
        view_formats,
        ..super::TEXTURE
    };
    let layers = [&vec![0; pixels.len()], pixels].concat();
    gpu.device().create_texture_with_data(gpu.queue(), &descriptor, Default::default(), &layers)
}

#[test]
fn buffers_at_any_offset_and_stride_in_one_band_or_many() {
    let Some(gpu) = decoder_with(tiny_limits()) else { return };
    let (encoder, mut random) = (encoder_on(&gpu), Rng::with_seed(60));
    for case in 0..240 {
        let pixel = pixel_types()[case % 8];
        let size = if case < 16 {
            (259, 700)
        } else {
            (random_side(&mut random), random_side(&mut random))
        };
        let mut metadata = Metadata::default();
        metadata.gamma = random.bool().then_some(1);
        let image = random_image(&mut random, size.0, size.1, pixel)
            .with_metadata(metadata.clone())
            .unwrap();
        let (offset, gap) = (random.usize(..600), random.usize(..4));
        let row_bytes = size.0 as usize * pixel.bytes_per_pixel();
        let rows: Vec<_> = image.pixels().chunks(row_bytes).collect();
        let bytes = [vec![0xee; offset], rows.join(&vec![0xee; gap][..])].concat();
        let buffer = buffer(&gpu, &bytes, BufferUsages::STORAGE);
        let frame =
            Frame::from_buffer(&buffer, offset as u64, (row_bytes + gap) as u64, size, pixel)
                .unwrap();
        let options = random_options(&mut random);
        let file = encoder.encode(&frame.with_metadata(metadata), &options).unwrap();
        assert!(file == encode(&image, &options).unwrap(), "{image:?} {options:?}");
    }
}

#[test]
fn larger_networks_give_the_cpu_s_bytes_too() {
    let Some(gpu) = decoder_with(wgpu::Limits::default()) else { return };
    let (encoder, mut random) = (encoder_on(&gpu), Rng::with_seed(62));
    for (pixel, seed) in [(PixelType::RGB8, 1), (PixelType::RGBA16, 5)] {
        let image = image_from(66, 65, pixel, |x, y, _| x * y + random.u32(..9));
        let pixels = buffer(&gpu, image.pixels(), BufferUsages::STORAGE);
        let stride = 66 * pixel.bytes_per_pixel() as u64;
        let frame = Frame::from_buffer(&pixels, 0, stride, (66, 65), pixel).unwrap();
        let options = l3_codec::testing::with_arbitrary_network(EncodeOptions::default(), seed);
        assert!(encoder.encode(&frame, &options) == encode(&image, &options), "{pixel}");
    }
}

#[test]
fn textures_of_each_format_with_and_without_alpha() {
    let Some(gpu) = decoder_with(tiny_limits()) else { return };
    let (encoder, mut random) = (encoder_on(&gpu), Rng::with_seed(61));
    for (format, pixel) in [
        (Format::R8Unorm, PixelType::GRAY8),
        (Format::Rg8Uint, PixelType::GRAY_ALPHA8),
        (Format::Rgba8UnormSrgb, PixelType::RGBA8),
        (Format::Bgra8UnormSrgb, PixelType::RGBA8),
        (Format::R16Uint, PixelType::GRAY16),
        (Format::Rg16Uint, PixelType::GRAY_ALPHA16),
        (Format::Rgba16Uint, PixelType::RGBA16),
    ] {
        let (width, height) = (random.u32(200..300), 700);
        let image =
            image_from(width, height, pixel, |x, y, channel| x * channel + y + random.u32(..9));
        let mut stored = image.pixels().to_vec();
        if format == Format::Bgra8UnormSrgb {
            stored.chunks_mut(4).for_each(|pixel| pixel.swap(0, 2));
        }
        let opaque = PixelType::new((pixel.channels() - 1) | 1, pixel.depth()).unwrap();
        let pixels = image.pixels().chunks(pixel.bytes_per_pixel());
        let pixels = pixels.flat_map(|pixel| &pixel[..opaque.bytes_per_pixel()]).copied().collect();
        let opaque = Image::new(width, height, opaque, pixels).unwrap();

        // With these usages the texture is copied, read in place, and copied only if it is sRGB.
        let (copied, bound) = (TextureUsages::COPY_SRC, TextureUsages::TEXTURE_BINDING);
        // OpenGL has no view formats, and reads no layer in place.
        let is_gl = gpu.device().adapter_info().backend == wgpu::Backend::Gl;
        let view = if is_gl { format } else { format.remove_srgb_suffix() };
        for access in [(copied, &[][..]), (bound, &[view]), (copied | bound, &[])] {
            let texture = texture(&gpu, (width, height), format, access, &stored);
            let (frame, options) =
                (Frame::from_texture(&texture, 1).unwrap(), random_options(&mut random));
            if access.0 == bound && is_gl {
                assert!(
                    encoder.encode(&frame, &options).unwrap_err().to_string().contains("OpenGL")
                );
                continue;
            }
            assert!(
                encoder.encode(&frame, &options) == encode(&image, &options),
                "{format:?} {access:?}"
            );
            let file = encoder.encode(&frame.without_alpha(), &options);
            assert!(file == encode(&opaque, &options), "{format:?} {access:?}");
        }
    }
}

/// Records copying each image to one buffer and encoding it from there, all in one submission.
fn record_all(gpu: &GpuDecoder, encoder: &GpuEncoder, images: &[Image]) -> Vec<PendingFile> {
    let shown = buffer(gpu, images[0].pixels(), BufferUsages::STORAGE | BufferUsages::COPY_DST);
    let (width, height) = (images[0].width(), images[0].height());
    let frame =
        Frame::from_buffer(&shown, 0, 3 * u64::from(width), (width, height), PixelType::RGB8)
            .unwrap();
    let mut commands = gpu.device().create_command_encoder(&Default::default());
    let record = |image: &Image| {
        commands.copy_buffer_to_buffer(
            &buffer(gpu, image.pixels(), BufferUsages::COPY_SRC),
            0,
            &shown,
            0,
            None,
        );
        encoder.record(&mut commands, &frame, &Default::default()).unwrap()
    };
    let files = images.iter().map(record).collect();
    gpu.queue().submit([commands.finish()]);
    files
}

#[test]
fn recording_captures_each_frame_at_its_point_and_then_makes_no_buffer() {
    let Some(gpu) = decoder_with(tiny_limits()) else { return };
    let (encoder, mut random) = (encoder_on(&gpu), Rng::with_seed(62));
    let images = [(); 3].map(|()| random_image(&mut random, 260, 700, PixelType::RGB8));
    let check = || {
        let mut files = record_all(&gpu, &encoder, &images);
        while !files[2].is_ready() {}
        let first = files.remove(0);
        let files = [
            std::thread::spawn(|| first.wait()).join().unwrap(),
            pollster::block_on(files.remove(0).wait_async()),
            files.remove(0).wait(),
        ];
        assert!(files == images.each_ref().map(|image| encode(image, &Default::default())));
    };
    check();
    // Files that nobody waits for give their buffers back too.
    drop(record_all(&gpu, &encoder, &images));
    gpu.device().poll(wgpu::PollType::wait_indefinitely()).unwrap();
    assert_eq!(allocations_in(check), 0);
}

#[test]
fn a_precompiled_encoder_captures_an_async_frame_when_it_is_called() {
    let Some(gpu) = decoder_with(wgpu::Limits::default()) else { return };
    let (encoder, options) = (encoder_on(&gpu), EncodeOptions::default());
    let pixels = buffer(&gpu, &[7; 16], BufferUsages::STORAGE | BufferUsages::COPY_DST);
    let frame = Frame::from_buffer(&pixels, 0, 4, (4, 4), PixelType::GRAY8).unwrap();
    encoder.precompile(&frame, &options).unwrap();
    let mut file = None;
    assert_eq!(logged_in("compiling", || file = Some(encoder.encode_async(&frame, &options))), 0);
    gpu.queue().write_buffer(&pixels, 0, &[9; 16]);
    let file = pollster::block_on(file.unwrap()).unwrap();
    assert_eq!(l3_codec::decode(&file).unwrap().pixels(), [7; 16]);

    let mut commands = gpu.device().create_command_encoder(&Default::default());
    let file = encoder.record(&mut commands, &frame, &options).unwrap();
    drop(commands);
    assert!(file.wait().unwrap_err().to_string().contains("not submitted"));
}

#[test]
fn frames_that_cannot_be_encoded_are_refused() {
    let Some(gpu) = decoder_with(wgpu::Limits::default()) else { return };
    let kind = |frame: l3_codec::Result<Frame>| frame.unwrap_err().kind();
    let storage = buffer(&gpu, &[0; 16], BufferUsages::STORAGE);
    let gray = |buffer, offset, stride| {
        Frame::from_buffer(buffer, offset, stride, (4, 4), PixelType::GRAY8)
    };
    let vertices = buffer(&gpu, &[0; 16], BufferUsages::VERTEX);
    for frame in [
        gray(&storage, 1, 4),
        gray(&storage, 0, 3),
        gray(&storage, 0, u64::MAX),
        gray(&vertices, 0, 4),
    ] {
        assert_eq!(kind(frame), ErrorKind::InvalidArgument);
    }
    let floats = texture(&gpu, (1, 1), Format::R32Float, (TextureUsages::COPY_SRC, &[]), &[0; 4]);
    assert_eq!(kind(Frame::from_texture(&floats, 0)), ErrorKind::Unsupported);

    let (encoder, frame) = (encoder_on(&gpu), gray(&storage, 0, 4).unwrap());
    let options = EncodeOptions::default();
    for options in [
        options.clone().mode(Mode::Lll),
        options.clone().mode(Mode::Learned),
        options.overviews(Downsampling::Mean),
    ] {
        assert_eq!(encoder.encode(&frame, &options).unwrap_err().kind(), ErrorKind::Unsupported);
    }
    let paeth = EncodeOptions::default().mode(Mode::Paeth);
    let srgb = texture(
        &gpu,
        (1, 1),
        Format::Rgba8UnormSrgb,
        (TextureUsages::TEXTURE_BINDING, &[]),
        &[0; 4],
    );
    let error = encoder.encode(&Frame::from_texture(&srgb, 0).unwrap(), &paeth).unwrap_err();
    assert!(error.to_string().contains("COPY_SRC"), "{error}");
    storage.destroy();
    assert_eq!(encoder.encode(&frame, &paeth).unwrap_err().kind(), ErrorKind::Gpu);
}
