//! A kernel that does not run, or stops part of the way, must never pass for a success.
//!
//! These tests are here and not in `tests/`, because they change the shaders as they are compiled.

use super::array::read::prepare_reads;
use super::array::types::{ArrayRead, GpuArray, ResidentArray};
use super::decode::target::Target;
use super::decoder::GpuDecoder;
use super::device::status::Status;
use super::device::submission::Download;
use super::encode::frame::Frame;
use super::encoder::GpuEncoder;
use super::wgpu::{self, BufferUsages as Usage, util::DeviceExt};
use crate::codec::array::DType;
use crate::codec::pac::syntax::Shape;
use crate::codec::rans::syntax::max_coded_bytes;
use crate::codec::simd::Level;
use crate::cpu;
use crate::error::{ErrorKind, Result};
use crate::gpu_plan::sabotage::SABOTAGE;
use crate::image::Element;
use crate::image::{Image, PixelType};
use crate::layout::{Channels, Layout, View};
use crate::mode::Mode;
use crate::options::EncodeOptions;
use std::sync::LazyLock;

/// These stop all of a step's workgroups, and only its first.
const CONDITIONS: [&str; 2] = ["true", "all(workgroup == vec3(0u))"];

/// Gives a decoder and an encoder that have compiled nothing yet, or reports a skip.
fn open(sabotage: Option<(&'static str, &'static str)>) -> Option<(GpuDecoder, GpuEncoder)> {
    static GPU: LazyLock<Result<GpuDecoder>> = LazyLock::new(GpuDecoder::new);
    SABOTAGE.set(sabotage);
    let gpu = GPU.as_ref().map_err(|cause| {
        assert!(
            std::env::var("L3_REQUIRE_GPU").as_deref() != Ok("1"),
            "L3_REQUIRE_GPU is set, but {cause}"
        );
        std::io::Write::write_all(&mut std::io::stderr(), format!("SKIPPED: {cause}\n").as_bytes())
    });
    let (device, queue) = gpu.ok().map(|gpu| (gpu.device(), gpu.queue()))?;
    Some((
        GpuDecoder::from_device(device.clone(), queue.clone()),
        GpuEncoder::from_device(device.clone(), queue.clone()),
    ))
}

fn assert_unfinished<T>(result: Result<T>) {
    let error = result.err().expect("it passed for a success");
    assert!(error.kind() == ErrorKind::Gpu && error.to_string().contains("did not run"), "{error}");
}

fn buffer_of(gpu: &GpuDecoder, contents: &[u8]) -> wgpu::Buffer {
    let usage = Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST;
    gpu.device().create_buffer_init(&wgpu::util::BufferInitDescriptor {
        label: None,
        contents,
        usage,
    })
}

fn run(
    gpu: &GpuDecoder,
    record: impl FnOnce(&mut wgpu::CommandEncoder) -> Result<Status>,
) -> Result<()> {
    let mut encoder = gpu.device().create_command_encoder(&Default::default());
    let status = record(&mut encoder).unwrap();
    gpu.queue().submit([encoder.finish()]);
    status.wait().remove(0)
}

fn gradient() -> Image {
    Image::new(600, 100, PixelType::GRAY8, (0..60_000).map(|at| (at / 7) as u8).collect()).unwrap()
}

#[test]
fn a_decoding_kernel_that_stops_is_an_error() {
    let files = [Mode::Dense, Mode::Paeth]
        .map(|mode| crate::encode(&gradient(), &EncodeOptions::default().mode(mode)).unwrap());
    for condition in CONDITIONS {
        let Some((gpu, _)) = open(Some(("main", condition))) else { return };
        gpu.decode_batch(&files).into_iter().for_each(assert_unfinished);
        gpu.decode_to_buffers(&files).into_iter().for_each(assert_unfinished);

        // This view is nothing but padding.
        let layout = Layout::new(8, 8, Channels::Gray, Element::U8);
        let target = Target::buffer(&buffer_of(&gpu, &[0; 64]), 0, &layout).unwrap();
        let views = [View::new(&files[0]).crop(-50, 0, 8, 8)];
        assert_unfinished(run(&gpu, |encoder| gpu.record(encoder, &views, &target)));
    }
}

#[test]
fn an_array_kernel_that_stops_is_an_error() {
    let raw: Vec<u8> = (0..600_000).map(|at| (at % 13) as u8).collect();
    for condition in CONDITIONS {
        let Some((gpu, _)) = open(Some(("main", condition))) else { return };
        let coded = gpu
            .upload_arrays(&[cpu::array::encode(Level::Scalar, DType::U8, &raw).unwrap()])
            .remove(0)
            .unwrap();
        let output = GpuArray::new(&buffer_of(&gpu, &raw), 0, DType::U8, raw.len() as u64).unwrap();
        assert_unfinished(run(&gpu, |encoder| {
            gpu.record_arrays(encoder, &[ArrayRead::whole(&coded, &output)])
        }));
        assert_unfinished(run(&gpu, |encoder| gpu.record_array_checksums(encoder, &[&coded])));
    }
}

#[test]
fn any_step_of_the_image_encoder_that_stops_is_an_error() {
    for (step, condition) in [("pack", 0), ("pack", 1), ("sum", 0), ("gather", 1)] {
        let Some((gpu, encoder)) = open(Some((step, CONDITIONS[condition]))) else { return };
        let buffer = buffer_of(&gpu, gradient().pixels());
        let frame = Frame::from_buffer(&buffer, 0, 600, (600, 100), PixelType::GRAY8).unwrap();
        for mode in [Mode::Dense, Mode::Paeth] {
            assert_unfinished(encoder.encode(&frame, &EncodeOptions::default().mode(mode)));
        }
    }
}

#[test]
fn any_step_of_the_array_encoder_that_stops_leaves_the_size_0() {
    let raw: Vec<u8> = (0..600_000).map(|at| (at % 13) as u8).collect();
    let (elements, room) = (raw.len() as u64, max_coded_bytes(DType::U8, raw.len() as u64));
    for step in [None, Some("count"), Some("choose"), Some("code"), Some("sum"), Some("pack")] {
        let Some((gpu, encoder)) = open(step.map(|step| (step, CONDITIONS[1]))) else { return };
        let input = GpuArray::new(&buffer_of(&gpu, &raw), 0, DType::U8, elements).unwrap();
        let coded = ResidentArray::new(
            &buffer_of(&gpu, &vec![0; room as usize]),
            0..room,
            DType::U8,
            elements,
        );
        let (arrays, sizes) = ([(input, coded.unwrap())], buffer_of(&gpu, &[7; 4]));
        let result =
            run(&gpu, |commands| encoder.record_arrays_with_status(commands, &arrays, &sizes, 0));
        let download = Download { buffer: sizes, bytes: 0..4 };
        let views = gpu.context.run(|_| Ok(vec![download])).unwrap();
        let size = crate::bytes::word_at(&views[0], 0) as usize;
        if step.is_some() {
            assert_eq!(size, 0, "{step:?}");
            assert_unfinished(result);
        } else {
            assert_eq!(
                (result, size),
                (Ok(()), cpu::array::encode(Level::Scalar, DType::U8, &raw).unwrap().len())
            );
        }
    }
}

#[test]
fn any_step_of_a_delta_that_stops_is_an_error() {
    let base: Vec<u8> = (0..20_000).map(|at| (at % 13) as u8).collect();
    let new: Vec<u8> = base.iter().map(|byte| byte ^ 1).collect();
    let delta = crate::tensor::encode_delta(&new, &base, DType::U8).unwrap();
    for step in ["choose", "measure", "sum", "store", "seal", "check", "apply"] {
        let Some((gpu, encoder)) = open(Some((step, CONDITIONS[1]))) else { return };
        let [new, base] = [&new, &base]
            .map(|bytes| GpuArray::new(&buffer_of(&gpu, bytes), 0, DType::U8, 20_000).unwrap());
        let room = buffer_of(&gpu, &[&delta[..], &[0; 24_000]].concat());
        let coded = ResidentArray::new(&room, 0..room.size(), DType::U8, 20_000).unwrap();
        assert_unfinished(run(&gpu, |commands| match step {
            "check" | "apply" => gpu.record_deltas(commands, &[(coded, base)]),
            _ => {
                encoder.record_deltas(commands, &[(new, base, coded)], &buffer_of(&gpu, &[0; 4]), 0)
            }
        }));
    }
}

#[test]
fn no_pass_exceeds_the_bytes_that_the_device_is_trusted_with() {
    let Some((mut gpu, _)) = open(None) else { return };
    gpu.context.limits.pass_bytes = 4 << 20;
    let image = Image::new(2048, 5000, PixelType::GRAY8, vec![9; 2048 * 5000]).unwrap();
    let files = [&image, &gradient(), &image]
        .map(|image| crate::encode(image, &Default::default()).unwrap());
    let coded = gpu
        .upload_arrays(&[cpu::array::encode(Level::Scalar, DType::U8, image.pixels()).unwrap()])
        .remove(0)
        .unwrap();
    let output =
        GpuArray::new(&buffer_of(&gpu, image.pixels()), 0, DType::U8, coded.elements()).unwrap();
    let reads = [ArrayRead::whole(&coded, &output); 2];
    for work in [
        gpu.prepare_buffers(&files).unwrap().0,
        prepare_reads(&gpu.context, &reads, Vec::new()).unwrap(),
    ] {
        let sizes = work.passes.sizes();
        assert!(sizes.iter().all(|&bytes| bytes <= gpu.context.limits.pass_bytes), "{sizes:?}");
        assert!(sizes.iter().sum::<u64>() >= 2 * image.pixels().len() as u64, "{sizes:?}");
        assert_eq!(run(&gpu, |encoder| Ok(work.record(encoder))), Ok(()));
    }
}

#[test]
fn either_half_of_a_learned_step_that_stops_is_an_error() {
    let shape = Shape::suiting(&[7; 95]);
    for (step, condition) in [("predict", 0), ("commit", 1)] {
        let Some((gpu, _)) = open(Some((step, CONDITIONS[condition]))) else { return };
        assert_unfinished(super::pac::encode(&gpu.context, &shape, &[7; 96], &mut |_| Ok(())));
    }
}
