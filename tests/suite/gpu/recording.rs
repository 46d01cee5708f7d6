//! Recording into the application's encoder: buffers, resident images, statuses and streams.

use super::api::{GpuDecoder, PendingFile, ResidentImage, Status, Target, wgpu};
use super::device::*;
use crate::oracle::*;
use crate::support::*;
use fastrand::Rng;
use l3_codec::{
    Channels, Decoder, Element, EncodeOptions, ErrorKind, Layout, Mode, PixelType, View,
};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Decodes both from files and from resident images.
fn assert_records(gpu: &GpuDecoder, spec: &Spec, cases: &[Case], offset: usize) {
    let expected = [vec![UNTOUCHED; offset], spec.expected(cases), vec![UNTOUCHED; 5]].concat();
    let resident = gpu.upload(&cases.iter().map(|case| &case.file).collect::<Vec<_>>());
    let resident: Vec<_> =
        cases.iter().zip(resident).map(|(case, image)| case.view_of(image.unwrap())).collect();
    for is_resident in [false, true] {
        let buffer = marked_buffer(gpu, expected.len());
        let target = Target::buffer(&buffer, offset as u64, &spec.layout()).unwrap();
        let results = run(gpu, |encoder| match is_resident {
            true => gpu.record_resident(encoder, &resident, &target),
            false => gpu.record(encoder, &views(cases), &target),
        });
        let what = (spec, cases[0].image.pixel_type(), offset, is_resident);
        assert_eq!(results, vec![Ok(()); cases.len()], "{what:?}");
        assert_same_bytes(&read_buffer(gpu, &buffer, 0, expected.len()), &expected, what);
    }
}

#[test]
fn a_buffer_gets_any_layout_at_any_offset() {
    let Some(gpu) = decoder_with(wgpu::Limits::default()) else { return };
    let mut random = Rng::with_seed(60);
    for pixel in pixel_types() {
        let spec = Spec::random(&mut random, pixel);
        let cases = spec.random_cases(&mut random, pixel, 6);
        let offset = random.usize(..40) * if spec.width.is_multiple_of(16) { 16 } else { 1 };
        assert_records(&gpu, &spec, &cases, offset);
    }
}

#[test]
fn a_slot_larger_than_a_binding_is_decoded_in_bands() {
    let Some(gpu) = decoder_with(tiny_limits()) else { return };
    let mut random = Rng::with_seed(61);
    let image = image_from(700, 800, PixelType::RGB8, |x, y, _| x + y + random.u32(..64));
    for (mode, planar) in [(Mode::Dense, true), (Mode::Paeth, false)] {
        let case = Case::whole(image.clone(), &EncodeOptions::default().mode(mode));
        assert!(case.file.len() > 1 << 20);
        let case = Case { crop: Some((203, -45, 510, 601)), flip: true, ..case };
        let spec =
            Spec { planar, gaps: [2, 6, 0], ..Spec::plain(513, 620, Channels::Rgb, Element::F16) };
        assert_records(&gpu, &spec, &[case], 258);
    }
}

/// Makes different frames of one size and type.
fn frames(count: u32) -> (Spec, Vec<Case>) {
    let frame = |number: u32| {
        let image =
            image_from(96, 70, PixelType::RGB8, |x, y, channel| x * y + number * (channel + 1));
        Case::whole(image, &Default::default())
    };
    (Spec::plain(96, 70, Channels::Rgb, Element::U8), (0..count).map(frame).collect())
}

fn target_for(gpu: &GpuDecoder, spec: &Spec, slots: usize) -> (wgpu::Buffer, Target) {
    let buffer = marked_buffer(gpu, spec.layout().bytes_for(slots).unwrap() as usize);
    let target = Target::buffer(&buffer, 0, &spec.layout()).unwrap();
    (buffer, target)
}

#[test]
fn nothing_runs_until_the_application_submits() {
    let Some(gpu) = decoder_with(wgpu::Limits::downlevel_defaults()) else { return };
    let (spec, cases) = frames(1);
    let ((buffer, target), expected) = (target_for(&gpu, &spec, 1), spec.expected(&cases));
    let mut commands = encoder(&gpu);
    let mut status = gpu.record(&mut commands, &views(&cases), &target).unwrap();
    assert_eq!(read_buffer(&gpu, &buffer, 0, 64), [UNTOUCHED; 64]);
    assert_eq!(status.try_results(), None);
    gpu.queue().submit([commands.finish()]);
    assert_eq!(pollster::block_on(status.wait_async()), [Ok(())]);
    assert!(read_buffer(&gpu, &buffer, 0, expected.len()) == expected);
}

#[test]
fn each_image_has_its_own_status() {
    let Some(gpu) = decoder_with(wgpu::Limits::default()) else { return };
    let (spec, mut cases) = frames(4);
    let expected = spec.expected(&cases);
    *cases[1].file.last_mut().unwrap() ^= 1;
    let mut parts = Parts::of(&cases[2].file);
    let end = parts.payload.len();
    parts.payload[end - 200..].fill(0);
    cases[2].file = parts.sealed();
    let outcomes: Vec<_> =
        cases.iter().map(|case| l3_codec::decode(&case.file).map(drop)).collect();
    assert_eq!(outcomes.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, false, true]);

    let (buffer, target) = target_for(&gpu, &spec, 4);
    assert_eq!(run(&gpu, |encoder| gpu.record(encoder, &views(&cases), &target)), outcomes);
    let (output, slot) = (read_buffer(&gpu, &buffer, 0, expected.len()), expected.len() / 4);
    assert!(output[..slot] == expected[..slot] && output[3 * slot..] == expected[3 * slot..]);
    assert!(output[slot..2 * slot].iter().all(|&byte| byte == UNTOUCHED));
    assert_eq!(gpu.upload(&[&cases[1].file])[0].as_ref().err(), outcomes[1].as_ref().err());

    assert_eq!(
        run(&gpu, |encoder| gpu.record(encoder, &views(&cases[1..2]), &target)),
        outcomes[1..2]
    );
    assert_eq!(run(&gpu, |encoder| gpu.record(encoder, &views(&[]), &target)), []);
}

#[test]
fn commands_that_never_ran_are_no_success_and_the_handlers_stay() {
    let Some(gpu) = decoder_with(wgpu::Limits::default()) else { return };
    let [errors, losses] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    let counter = |count: Arc<AtomicUsize>| move || _ = count.fetch_add(1, Ordering::Relaxed);
    let (count_error, count_loss) = (counter(errors.clone()), counter(losses.clone()));
    gpu.device().on_uncaptured_error(Arc::new(move |_| count_error()));
    gpu.device().set_device_lost_callback(move |_, _| count_loss());
    let gpu = GpuDecoder::from_device(gpu.device().clone(), gpu.queue().clone());

    let (spec, cases) = frames(1);
    let (buffer, target) = target_for(&gpu, &spec, 1);
    let record = |encoder: &mut wgpu::CommandEncoder| gpu.record(encoder, &views(&cases), &target);
    assert_eq!(run(&gpu, record), [Ok(())]);

    let dropped = record(&mut encoder(&gpu)).unwrap().wait();
    assert_eq!(dropped[0].as_ref().unwrap_err().kind(), ErrorKind::Gpu);
    assert_eq!(errors.load(Ordering::Relaxed), 0);
    let invalid = run(&gpu, |encoder| {
        encoder.clear_buffer(&buffer, 1, None);
        record(encoder)
    });
    assert_eq!(invalid[0].as_ref().unwrap_err().kind(), ErrorKind::Gpu);
    assert!(errors.load(Ordering::Relaxed) > 0);
    assert_eq!(run(&gpu, record), [Ok(())]);

    gpu.device().destroy();
    gpu.device().poll(wgpu::PollType::Poll).ok();
    assert_eq!(losses.load(Ordering::Relaxed), 1);
}

#[test]
fn a_target_that_cannot_serve_is_refused() {
    let Some(gpu) = decoder_with(wgpu::Limits::default()) else { return };
    let (spec, cases) = frames(2);
    let (buffer, target) = target_for(&gpu, &spec, 1);
    let past_the_end = Target::buffer(&buffer, u64::MAX, &spec.layout()).unwrap();
    for (target, count) in [(target, 2), (past_the_end, 1)] {
        let error = gpu.record(&mut encoder(&gpu), &views(&cases[..count]), &target).unwrap_err();
        assert!(error.to_string().contains("bytes of the buffer, which has 20160"), "{error}");
    }
    let usage = wgpu::BufferUsages::COPY_DST;
    let descriptor =
        wgpu::BufferDescriptor { label: None, size: 4, usage, mapped_at_creation: false };
    let error = Target::buffer(&gpu.device().create_buffer(&descriptor), 0, &spec.layout());
    assert!(error.unwrap_err().to_string().contains("STORAGE"));
}

#[test]
fn threads_stream_through_one_decoder() {
    fn is_shared<T: Send + Sync>() {}
    is_shared::<(
        Decoder,
        GpuDecoder,
        Layout,
        Target,
        Status,
        PendingFile,
        ResidentImage,
        View<Vec<u8>>,
    )>();

    let (spec, cases) = frames(48);
    for features in [wgpu::Features::empty(), wgpu::Features::MAPPABLE_PRIMARY_BUFFERS] {
        let Some(gpu) = open(wgpu::Limits::default(), features) else { return };
        let stream = |cases: &[Case]| {
            let expected = spec.expected(cases);
            let buffer = marked_buffer(&gpu, expected.len());
            let mut before: Option<Status> = None;
            for (case, offset) in cases.chunks(1).zip((0..).step_by(expected.len() / cases.len())) {
                let target = Target::buffer(&buffer, offset, &spec.layout()).unwrap();
                let mut commands = encoder(&gpu);
                let status = gpu.record(&mut commands, &views(case), &target).unwrap();
                gpu.queue().submit([commands.finish()]);
                assert!(before.replace(status).is_none_or(|status| status.wait() == [Ok(())]));
            }
            assert!(read_buffer(&gpu, &buffer, 0, expected.len()) == expected);
        };
        std::thread::scope(|scope| {
            cases.chunks(12).for_each(|part| _ = scope.spawn(|| stream(part)))
        });
    }
}

#[test]
fn after_precompiling_no_view_waits_for_a_compiler() {
    let mut random = Rng::with_seed(400);
    for (mode, width) in [(Mode::Dense, 64), (Mode::Paeth, 37)] {
        let Some(gpu) = decoder_with(wgpu::Limits::default()) else { return };
        let layout = Layout::new(width, 20, Channels::Rgb, Element::U8);
        let target = Target::buffer(&marked_buffer(&gpu, 2 * 64 * 20 * 3), 0, &layout).unwrap();
        let like = l3_codec::RasterSpec::new(1, 1, 3, Element::U8);
        assert!(logged_in("compiling", || gpu.precompile(&like, mode, &target).unwrap()) > 0);
        let image = random_image(&mut random, 128, 50, PixelType::RGB8);
        let file = l3_codec::encode(&image, &EncodeOptions::default().mode(mode)).unwrap();
        for round in 0..40 {
            let step = [1, 16][round % 2];
            let views = [(); 2].map(|()| {
                let (x, shown) =
                    (step * random.i32(-2..8), width.min(step as u32 * random.u32(1..9)));
                View::new(&file).crop(x, random.i32(-3..9), shown, 20).flip(random.bool())
            });
            let decode = || {
                assert_eq!(
                    run(&gpu, |encoder| gpu.record(encoder, &views, &target)),
                    [Ok(()), Ok(())]
                )
            };
            assert_eq!(logged_in("compiling", decode), 0, "{views:?}");
        }
        let floats = l3_codec::RasterSpec::new(1, 1, 3, Element::F32);
        assert_eq!(
            gpu.precompile(&floats, mode, &target).unwrap_err().kind(),
            ErrorKind::InvalidArgument
        );
    }
}

#[test]
fn decoding_to_the_host_again_makes_no_buffers() {
    let Some(gpu) = decoder_with(tiny_limits()) else { return };
    let image = random_image(&mut Rng::with_seed(401), 300, 200, PixelType::RGB8);
    let files = vec![l3_codec::encode(&image, &Default::default()).unwrap(); 3];
    let decode = || {
        assert!(gpu.decode_batch(&files).into_iter().all(|decoded| decoded.as_ref() == Ok(&image)))
    };
    // How many rounds are in flight varies a little, so the rings take a few calls to reach their size.
    assert!(allocations_in(decode) > 0 && (0..10).any(|_| allocations_in(decode) == 0));
}

#[test]
fn a_steady_stream_makes_no_buffers() {
    let Some(gpu) = decoder_with(wgpu::Limits::default()) else { return };
    let (spec, cases) = frames(20);
    let (_, target) = target_for(&gpu, &spec, 2);
    let play = |cases: &[Case]| {
        for batch in cases.chunks(2) {
            assert_eq!(
                run(&gpu, |encoder| gpu.record(encoder, &views(batch), &target)),
                [Ok(()), Ok(())]
            );
        }
    };
    assert!((1..12).contains(&allocations_in(|| play(&cases))));
    assert_eq!(allocations_in(|| play(&cases)), 0);
    gpu.release_memory();
    assert!(allocations_in(|| play(&cases[..2])) > 0);
}
