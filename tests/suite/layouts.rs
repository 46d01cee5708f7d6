//! Crops, flips and layouts in host memory, on every backend.

use crate::oracle::*;
use crate::support::*;
use fastrand::Rng;
use l3_codec::{
    Backend, Channels, Decoder, Element, EncodeOptions, ErrorKind, Layout, Mode, PixelType, View,
};

fn assert_lays_out(decoder: &Decoder, spec: &Spec, cases: &[Case], expected: &[u8]) {
    let mut output = vec![UNTOUCHED; expected.len()];
    let results = decoder.decode_batch_into(&views(cases), &spec.layout(), &mut output).unwrap();
    assert_eq!(results, vec![Ok(()); cases.len()], "{spec:?} on {decoder}");
    assert_same_bytes(&output, expected, (spec, cases[0].image.pixel_type(), decoder.to_string()));
}

#[test]
fn every_backend_writes_the_documented_numbers() {
    let mut random = Rng::with_seed(50);
    for (round, pixel) in pixel_types().into_iter().cycle().take(220).enumerate() {
        let spec = Spec::random(&mut random, pixel);
        let cases = spec.random_cases(&mut random, pixel, 5);
        let expected = spec.expected(&cases);
        // Each round compiles new shaders.
        let is_first_of_its_type = round < pixel_types().len();
        let takes_part =
            |decoder: &&Decoder| decoder.backend() != Backend::Gpu || is_first_of_its_type;
        for decoder in decoders().into_iter().filter(takes_part) {
            assert_lays_out(decoder, &spec, &cases, &expected);
        }
    }
}

#[test]
fn a_file_of_the_prototype_is_laid_out_on_the_cpu() {
    let image = random_image(&mut Rng::with_seed(51), 128, 192, PixelType::RGB8);
    let case = Case::whole(image, &EncodeOptions::default().mode(Mode::Lll));
    let cases = [Case { crop: Some((-3, 50, 100, 150)), flip: true, ..case }];
    let spec = Spec { planar: true, ..Spec::plain(101, 151, Channels::Rgba, Element::F16) };
    assert_lays_out(&Decoder::new(Backend::Cpu).unwrap(), &spec, &cases, &spec.expected(&cases));
}

#[test]
fn crops_at_the_ends_of_the_number_range_are_all_padding() {
    let image = image_from(40, 40, PixelType::RGB8, |x, y, _| x + y);
    let case = |(x, y)| Case {
        crop: Some((x, y, 9, 9)),
        flip: true,
        ..Case::whole(image.clone(), &Default::default())
    };
    let cases = [(i32::MIN, 0), (0, i32::MIN), (i32::MAX, 0), (0, i32::MAX), (-9, -9)].map(case);
    let spec = Spec::plain(9, 9, Channels::Rgb, Element::U8);
    for decoder in decoders() {
        assert_lays_out(decoder, &spec, &cases, &[255, 1, 0].repeat(5 * 81));
    }
}

#[test]
fn a_crop_reads_only_the_patches_under_it() {
    let mut random = Rng::with_seed(52);
    let image = image_from(4096, 96, PixelType::RGB8, |_, _, _| random.u32(..64));
    let corner = image_from(50, 20, PixelType::RGB8, |x, y, channel| {
        image.pixels()[(3 * (4096 * (y + 2) + x + 7) + channel) as usize].into()
    });
    for mode in [Mode::Dense, Mode::Paeth] {
        let mut file = l3_codec::encode(&image, &EncodeOptions::default().mode(mode)).unwrap();
        // To the right of the crop in its own row of patches, and below it.
        let length = file.len();
        file[length / 6..length * 9 / 10].fill(0);
        for decoder in decoders() {
            assert_eq!(decoder.decode_crop(&file, 7, 2, 50, 20).as_ref(), Ok(&corner));
            for (x, y) in [(4000, 2), (7, 40)] {
                let error = decoder.decode_crop(&file, x, y, 50, 20).unwrap_err();
                assert!(error.to_string().contains("checksum"), "{error} on {decoder}");
            }
        }
    }
}

#[test]
fn damage_behind_the_checksums_gets_one_result_within_a_crop() {
    let mut random = Rng::with_seed(53);
    let mut refused = 0;
    for _ in 0..60 {
        let image = random_image(&mut random, 200, 100, PixelType::RGB8);
        let mut parts = Parts::of(&l3_codec::encode(&image, &random_options(&mut random)).unwrap());
        for _ in 0..3 {
            let at = random.usize(..parts.payload.len());
            parts.payload[at] = random.u8(..);
        }
        let (file, x, y) = (parts.sealed(), random.u32(..80), random.u32(..40));
        let expected = decoders()[0].decode_crop(&file, x, y, 119, 60);
        refused += usize::from(expected.is_err());
        for decoder in decoders() {
            assert_eq!(decoder.decode_crop(&file, x, y, 119, 60), expected, "on {decoder}");
        }
    }
    assert!(refused > 0);
}

#[test]
fn a_view_that_does_not_suit_fails_alone_and_leaves_its_slot() {
    let file = |side, pixel| {
        l3_codec::encode(&image_from(side, side, pixel, |_, _, _| 9), &Default::default()).unwrap()
    };
    let mut damaged = file(2, PixelType::GRAY8);
    *damaged.last_mut().unwrap() ^= 1;
    let files = [
        file(3, PixelType::GRAY8),
        file(2, PixelType::GRAY16),
        file(2, PixelType::RGB8),
        damaged,
        file(2, PixelType::GRAY8),
    ];
    let layout = Layout::new(2, 2, Channels::Gray, Element::U8);
    for decoder in decoders() {
        let mut output = [0; 20];
        let results =
            decoder.decode_batch_into(&files.each_ref().map(View::new), &layout, &mut output);
        for (result, cause) in results.unwrap().iter().zip(["is 3x3", "gray16", "rgb8", "checksum"])
        {
            let message = result.as_ref().unwrap_err().to_string().to_lowercase();
            assert!(message.contains(cause), "{message} on {decoder}");
        }
        assert_eq!(output, *[[0; 4], [0; 4], [0; 4], [0; 4], [9; 4]].as_flattened());
    }
}

#[test]
fn an_invalid_layout_fails_the_call() {
    let bytes = || Layout::new(4, 4, Channels::Rgb, Element::U8);
    let floats = || Layout::new(4, 4, Channels::Rgb, Element::F32);
    let layouts = [
        (Layout::new(0, 4, Channels::Rgb, Element::U8), "each side"),
        (Layout::new(4, 4, Channels::Stored(0), Element::U8), "at least one channel"),
        (bytes().row_stride(11), "a row takes 12"),
        (bytes().planar(true).plane_stride(15), "a plane takes 16"),
        (bytes().image_stride(47), "an image takes 48"),
        (bytes().row_stride(u64::MAX), "too large"),
        (bytes().image_stride(u64::MAX), "too large"),
        (bytes().image_stride(1000), "the slice has 1000"),
        (bytes().pad(&[256.0]), "padding"),
        (bytes().pad(&[]), "0 numbers"),
        (bytes().normalize(&[0.0], &[1.0]), "normalised"),
        (floats().normalize(&[0.0, 0.0], &[1.0]), "2 numbers"),
        (floats().normalize(&[0.0], &[0.0]), "deviation"),
    ];
    for decoder in decoders() {
        for (layout, cause) in &layouts {
            let error =
                decoder.decode_batch_into(&[View::new([]); 2], layout, &mut [0; 1000]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidArgument);
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
