//! What is particular to the GPU: buffers, device limits, async calls.

use super::api::{GpuDecoder, GpuImage, wgpu};
use super::device::*;
use crate::support::*;
use fastrand::Rng;
use l3_codec::{ErrorKind, Image, PixelType, encode};
use pollster::block_on;

fn download(gpu: &GpuDecoder, image: &GpuImage) -> Vec<u8> {
    read_buffer(gpu, image.buffer(), image.offset(), image.info().decoded_bytes() as usize)
}

fn assert_decodes(gpu: &GpuDecoder, cases: &[(Image, Vec<u8>)]) -> Vec<GpuImage> {
    let files: Vec<_> = cases.iter().map(|(_, file)| file).collect();
    let on_host = gpu.decode_batch(&files);
    let on_gpu: Vec<_> = gpu.decode_to_buffers(&files).into_iter().map(Result::unwrap).collect();
    for (number, (image, _)) in cases.iter().enumerate() {
        assert_eq!(on_host[number].as_ref(), Ok(image), "case {number}");
        assert!(download(gpu, &on_gpu[number]) == image.pixels(), "case {number}");
        assert_eq!(on_gpu[number].offset() % 256, 0);
    }
    on_gpu
}

#[test]
fn a_mixed_batch_shares_one_buffer_under_the_default_limits() {
    let Some(gpu) = decoder_with(wgpu::Limits::default()) else { return };
    let mut random = Rng::with_seed(10);
    let images =
        assert_decodes(&gpu, &(0..80).map(|_| random_case(&mut random)).collect::<Vec<_>>());
    assert!(images.iter().all(|image| image.buffer() == images[0].buffer()));
}

#[test]
fn batches_and_images_are_split_to_fit_the_device() {
    let Some(gpu) = decoder_with(tiny_limits()) else { return };
    let mut random = Rng::with_seed(11);
    let mut cases: Vec<_> = (0..60).map(|_| random_case(&mut random)).collect();
    for options in all_options() {
        for (width, height, pixel) in [(611, 1003, PixelType::RGB8), (9, 9001, PixelType::GRAY16)] {
            let image = random_image(&mut random, width, height, pixel);
            let file = encode(&image, &options).unwrap();
            cases.push((image, file));
        }
    }
    random.shuffle(&mut cases);
    let images = assert_decodes(&gpu, &cases);
    assert!(images.iter().any(|image| image.buffer() != images[0].buffer()));
}

#[test]
fn an_image_that_does_not_fit_fails_alone() {
    let Some(gpu) = decoder_with(tiny_limits()) else { return };
    let images = [(1000, 1000), (200_000, 2), (5, 5)]
        .map(|(width, height)| image_from(width, height, PixelType::RGB8, |x, y, _| x ^ y));
    let files = images.each_ref().map(|image| encode(image, &Default::default()).unwrap());
    let kinds: Vec<_> = gpu
        .decode_to_buffers(&files)
        .iter()
        .map(|result| result.as_ref().err().map(|e| e.kind()))
        .collect();
    assert_eq!(kinds, [Some(ErrorKind::TooLarge), Some(ErrorKind::TooLarge), None]);

    // On the way to host memory, only a row of pixels has to fit.
    let on_host = gpu.decode_batch(&files);
    assert_eq!(on_host[0].as_ref(), Ok(&images[0]));
    assert_eq!(on_host[1].as_ref().unwrap_err().kind(), ErrorKind::TooLarge);
    assert_eq!(on_host[2].as_ref(), Ok(&images[2]));
}

#[test]
fn damage_in_a_late_band_is_reported_as_the_cpu_reports_it() {
    let Some(gpu) = decoder_with(tiny_limits()) else { return };
    let image = image_from(600, 1000, PixelType::RGB8, |x, y, channel| x * y + channel);
    for options in all_options() {
        let valid = encode(&image, &options).unwrap();
        let mut parts = Parts::of(&valid);
        let from = parts.payload.len() * 2 / 3;
        parts.payload[from..].fill(0);
        let files = [parts.sealed(), valid];
        let expected = l3_codec::decode(&files[0]).unwrap_err();
        assert_eq!(gpu.decode_batch(&files)[0], Err(expected.clone()));
        let on_gpu = gpu.decode_to_buffers(&files);
        assert_eq!(on_gpu[0].as_ref().unwrap_err(), &expected);
        assert!(download(&gpu, on_gpu[1].as_ref().unwrap()) == image.pixels());
    }
}

#[test]
fn async_calls_interleave_and_move_between_threads() {
    let Some(gpu) = decoder_with(wgpu::Limits::default()) else { return };
    let mut random = Rng::with_seed(12);
    let cases: Vec<_> = (0..8).map(|_| random_case(&mut random)).collect();
    let files: Vec<_> = cases.iter().map(|(_, file)| [file]).collect();
    let calls = || futures::future::join_all(files.iter().map(|file| gpu.decode_batch_async(file)));
    std::thread::scope(|scope| {
        let threads = [calls(), calls(), calls()].map(|calls| scope.spawn(|| block_on(calls)));
        for thread in threads {
            for (decoded, (image, _)) in thread.join().unwrap().iter().zip(&cases) {
                assert_eq!(decoded[0].as_ref(), Ok(image));
            }
        }
    });
}

#[test]
fn a_destroyed_device_gives_errors() {
    let Some(gpu) = decoder_with(wgpu::Limits::default()) else { return };
    let (image, file) = random_case(&mut Rng::with_seed(13));
    assert_eq!(gpu.decode_batch(&[&file]), [Ok(image)]);
    let coded = l3_codec::tensor::encode(&file, l3_codec::tensor::DType::U8).unwrap();
    let array = gpu.upload_arrays(&[&coded]).remove(0).unwrap();
    let kept = gpu.decode_to_buffers(&[&file]).remove(0).unwrap();
    gpu.device().destroy();
    assert_eq!(gpu.decode_batch(&[&file])[0].as_ref().unwrap_err().kind(), ErrorKind::Gpu);
    assert_eq!(gpu.decode_to_buffers(&[&file])[0].as_ref().unwrap_err().kind(), ErrorKind::Gpu);
    // A recorded batch may fail at once, or in its status.
    let (device, queue) = (gpu.device().clone(), gpu.queue().clone());
    let layout = l3_codec::Layout::of(&l3_codec::info(&file).unwrap());
    let mut commands = encoder(&gpu);
    let target = super::api::Target::buffer(kept.buffer(), 0, &layout).unwrap();
    let status = gpu.record(&mut commands, &[l3_codec::View::new(&file)], &target);
    let checks = gpu.record_array_checksums(&mut commands, &[array]);
    queue.submit([commands.finish()]);
    for status in [status, checks] {
        assert_eq!(
            status.and_then(|status| status.wait().remove(0)).unwrap_err().kind(),
            ErrorKind::Gpu
        );
    }
    assert!(gpu.upload(&[&file])[0].is_err() && gpu.upload_arrays(&[&coded])[0].is_err());
    let frame =
        super::api::Frame::from_buffer(kept.buffer(), 0, 1, (1, 1), l3_codec::PixelType::GRAY8)
            .unwrap();
    let paeth = l3_codec::EncodeOptions::default().mode(l3_codec::Mode::Paeth);
    let error =
        super::api::GpuEncoder::from_device(device, queue).encode(&frame, &paeth).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Gpu);
}

#[test]
fn the_memory_of_a_large_batch_is_reused_only_after_its_last_holder_lets_go() {
    let Some(gpu) = decoder_with(wgpu::Limits::default()) else { return };
    let files = [3, 4].map(|value| {
        let image = Image::new(8192, 8192, PixelType::GRAY8, vec![value; 1 << 26]).unwrap();
        l3_codec::encode(&image, &Default::default()).unwrap()
    });
    let decode = |file: usize| gpu.decode_to_buffers(&files[file..=file]).remove(0).unwrap();
    let holds = |buffer: &wgpu::Buffer, value| {
        read_buffer(&gpu, buffer, 0, 1 << 26) == vec![value; 1 << 26]
    };

    let kept = decode(0).buffer().clone();
    let other = decode(1);
    assert!(holds(&kept, 3) && holds(other.buffer(), 4));
    drop(kept);
    gpu.device().poll(wgpu::PollType::wait_indefinitely()).unwrap();
    let mut third = None;
    let made = allocations_in(|| third = Some(decode(0)));
    assert!(holds(third.unwrap().buffer(), 3) && holds(other.buffer(), 4));
    let is_vulkan = gpu.device().adapter_info().backend == wgpu::Backend::Vulkan;
    let recycles =
        is_vulkan && cfg!(any(windows, target_os = "linux")) && module_path!().contains("wgpu_31");
    assert_eq!(made, usize::from(!recycles));
    // The last buffer outlives its decoder.
    drop((gpu, other));
}
