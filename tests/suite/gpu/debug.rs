//! What `Debug` prints for the GPU's types.

use super::api::{ArrayRead, Frame, GpuArray, GpuEncoder, Target, wgpu};
use super::device::{decoder_with, encoder, marked_buffer};
use crate::support::image_from;
use l3_codec::tensor::{self, DType};
use l3_codec::{Channels, Element, Layout, PixelType, View};
use std::fmt::Debug;

#[test]
fn debug_output_fits_two_lines() {
    let Some(gpu) = decoder_with(wgpu::Limits::defaults()) else { return };
    let image = image_from(8, 8, PixelType::GRAY8, |x, y, _| x + y);
    let files = [l3_codec::encode(&image, &Default::default()).unwrap()];
    let buffer = marked_buffer(&gpu, 64);
    let target =
        Target::buffer(&buffer, 0, &Layout::new(8, 8, Channels::Gray, Element::U8)).unwrap();
    let coded =
        gpu.upload_arrays(&[tensor::encode(&[1; 64], DType::U8).unwrap()]).remove(0).unwrap();
    let plain = GpuArray::new(&buffer, 0, DType::U8, 64).unwrap();
    let values: [&dyn Debug; 10] = [
        &gpu.decode_to_buffers(&files),
        &gpu.upload(&files),
        &gpu.record(&mut encoder(&gpu), &[View::new(&files[0])], &target),
        &gpu,
        &GpuEncoder::from_device(gpu.device().clone(), gpu.queue().clone()),
        &target,
        &Frame::from_buffer(&buffer, 0, 8, (8, 8), PixelType::GRAY8),
        &coded,
        &plain,
        &ArrayRead::whole(&coded, &plain),
    ];
    for value in values {
        let text = format!("{value:?}");
        assert!(text.len() <= 200, "{text}");
    }
}
