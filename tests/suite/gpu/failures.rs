//! Devices that cannot compute, and panics in the application's own callbacks.

use super::api::{Frame, GpuEncoder, Target, wgpu};
use super::device::{decoder_with, encoder, marked_buffer};
use crate::support::image_from;
use l3_codec::tensor::{self, DType};
use l3_codec::{Channels, Element, EncodeOptions, ErrorKind, Layout, Mode, PixelType, View};
use std::panic::{AssertUnwindSafe, catch_unwind};

fn small_file() -> Vec<u8> {
    l3_codec::encode(&image_from(8, 8, PixelType::GRAY8, |x, y, _| x + y), &Default::default())
        .unwrap()
}

#[test]
fn a_device_without_compute_shaders_is_a_gpu_error_in_every_call() {
    let Some(gpu) = decoder_with(wgpu::Limits::downlevel_webgl2_defaults()) else { return };
    let (files, buffer) = ([small_file()], marked_buffer(&gpu, 64));
    let target =
        Target::buffer(&buffer, 0, &Layout::new(8, 8, Channels::Gray, Element::U8)).unwrap();
    let frame = Frame::from_buffer(&buffer, 0, 8, (8, 8), PixelType::GRAY8).unwrap();
    let coder = GpuEncoder::from_device(gpu.device().clone(), gpu.queue().clone());
    for error in [
        gpu.decode_batch(&files).remove(0).err(),
        gpu.decode_to_buffers(&files).remove(0).err(),
        gpu.upload(&files).remove(0).err(),
        gpu.record(&mut encoder(&gpu), &[View::new(&files[0])], &target).err(),
        gpu.upload_arrays(&[tensor::encode(&[1], DType::U8).unwrap()]).remove(0).err(),
        gpu.record_arrays(&mut encoder(&gpu), &[]).err(),
        coder.encode(&frame, &EncodeOptions::default().mode(Mode::Paeth)).err(),
    ] {
        let error = error.unwrap();
        assert!(
            error.kind() == ErrorKind::Gpu && error.to_string().contains("compute shaders"),
            "{error}"
        );
    }
}

#[test]
fn a_panic_in_the_applications_callback_reaches_whoever_waits() {
    let Some(gpu) = decoder_with(wgpu::Limits::downlevel_defaults()) else { return };
    let target = Target::buffer(
        &marked_buffer(&gpu, 64),
        0,
        &Layout::new(8, 8, Channels::Gray, Element::U8),
    )
    .unwrap();
    for is_async in [false, true] {
        // The callback may also run within `submit`, which passes its panic on too.
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let mut commands = encoder(&gpu);
            let status = gpu.record(&mut commands, &[View::new(small_file())], &target).unwrap();
            commands.on_submitted_work_done(|| panic!("the application's own"));
            gpu.queue().submit([commands.finish()]);
            if is_async { pollster::block_on(status.wait_async()) } else { status.wait() }
        }));
        assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"the application's own"));
    }
}
