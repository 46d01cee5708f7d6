//! `learned` mode: every backend with any network, damaged files, fitting, and reusing a fit.

use crate::support::*;
use fastrand::Rng;
use l3_codec::testing::{cpu_levels, with_arbitrary_network};
use l3_codec::{
    Backend, Element, EncodeOptions, ErrorKind, Fit, Image, Mode, PixelType, Raster, RasterSpec,
    Reader, View, decode, encode, encode_raster, info,
};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

fn quick() -> EncodeOptions {
    EncodeOptions::default().mode(Mode::Learned).effort(1)
}

/// Makes smooth content with noise that the channels share and that grows with the brightness, as in a photograph. Every other
/// column is quiet, which only a network can make use of.
pub fn photo(seed: u64, width: u32, height: u32, pixel: PixelType) -> Image {
    let (mut random, mut shared) = (Rng::with_seed(seed), 0.0);
    let gain = f32::from(1u16 << (pixel.depth() - 8));
    image_from(width, height, pixel, |x, y, channel| {
        let light = 1.1 + (x as f32 / 23.0 + seed as f32).sin() * (y as f32 / 17.0).cos();
        let mut noise = || (random.f32() + random.f32() - 1.0) * light;
        if channel == 0 {
            shared = [1.0, 12.0][x as usize % 2] * noise();
        }
        ((90.0 * light + shared * (1.0 - 0.3 * channel as f32) + noise()) * gain) as u32
    })
}

fn whole_byte_types() -> impl Iterator<Item = PixelType> {
    pixel_types().into_iter().filter(|pixel| pixel.depth() >= 8)
}

fn mode_of(file: &[u8]) -> Mode {
    info(file).unwrap().mode
}

/// The reference's arithmetic is checked for overflow in this build, and some of these networks have every weight at an end
/// of its range.
#[test]
fn every_backend_agrees_whatever_the_weights() {
    let (mut random, mut cases) = (Rng::with_seed(170), Vec::new());
    for (pixel, seed) in whole_byte_types().flat_map(|pixel| (0..24).map(move |seed| (pixel, seed)))
    {
        let long = [random.u32(1..20), random.u32(60..70), random.u32(1..140)][random.usize(..3)];
        let short = random.u32(1..8);
        let (width, height) = if random.bool() { (long, short) } else { (short, long) };
        let image = random_image(&mut random, width, height, pixel);
        let file = encode_everywhere(&image, &with_arbitrary_network(quick(), seed));
        assert_eq!(mode_of(&file), Mode::Learned);
        cases.push((image, file));
    }
    assert_decode_everywhere(&cases);
}

#[test]
fn whole_patches_with_the_largest_network_decode_everywhere() {
    let case = |(pixel, width)| {
        let image = photo(1, width, 66, pixel);
        let file = encode(&image, &with_arbitrary_network(quick(), 2)).unwrap();
        (image, file)
    };
    assert_decode_everywhere(&[(PixelType::RGBA16, 67), (PixelType::GRAY8, 330)].map(case));
}

#[test]
fn a_fitted_network_beats_dense_for_every_pixel_type() {
    let mut cases = Vec::new();
    for pixel in whole_byte_types() {
        let image = photo(2, 190, 110, pixel);
        let (file, dense) =
            (encode(&image, &quick()).unwrap(), encode(&image, &Default::default()).unwrap());
        assert!(mode_of(&file) == Mode::Learned && file.len() < dense.len(), "{pixel}");
        cases.push((image, file));
    }
    assert_decode_everywhere(&cases);
}

#[test]
fn the_bytes_depend_on_neither_the_threads_nor_the_coder() {
    let (image, options) = (photo(3, 130, 70, PixelType::RGB8), quick().effort(3));
    let on_threads = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| encode(&image, &options).unwrap())
    };
    let file = on_threads(3);
    assert_eq!(mode_of(&file), Mode::Learned);
    assert!(
        on_threads(1) == file
            && cpu_levels().pop().unwrap().encode(&image, &options).unwrap() == file
    );
}

#[test]
fn scaled_samples_get_a_value_table() {
    let plain = photo(4, 200, 120, PixelType::GRAY8);
    let scaled = image_from(200, 120, PixelType::GRAY16, |x, y, _| {
        257 * u32::from(plain.pixels()[(200 * y + x) as usize])
    });
    let file = encode_everywhere(&scaled, &quick());
    assert_eq!(mode_of(&file), Mode::Learned);
    assert!(file.len() < encode(&plain, &quick()).unwrap().len() + 1000);
    assert_decode_everywhere(&[(scaled, file)]);
}

#[test]
fn masks_tiny_images_and_low_depths_come_out_dense() {
    let mut random = Rng::with_seed(5);
    for image in [
        image_from(1500, 900, PixelType::GRAY8, |x, y, _| x / 70 * 7 + y / 50),
        photo(5, 9, 9, PixelType::RGB8),
        image_from(300, 300, PixelType::new(1, 4).unwrap(), |_, _, _| random.u32(..)),
    ] {
        assert!(encode(&image, &quick()).unwrap() == encode(&image, &Default::default()).unwrap());
    }
}

#[test]
fn a_damaged_patch_or_network_has_the_same_result_everywhere() {
    let (mut random, mut files) = (Rng::with_seed(6), Vec::new());
    for (seed, pixel) in (0..).zip([PixelType::RGB8, PixelType::GRAY16]) {
        let image = random_image(&mut random, 70, 3, pixel);
        let parts = Parts::of(&encode(&image, &with_arbitrary_network(quick(), seed)).unwrap());
        let start_of = |piece: usize| {
            4 * usize::from(u16::from_le_bytes([
                parts.index[4 * piece],
                parts.index[4 * piece + 1],
            ]))
        };
        for turn in 0..80 {
            let mut parts = parts.clone();
            match turn % 4 {
                0 => parts.payload[random.usize(..start_of(2))] ^= 1 << random.u32(..8),
                1 => parts.payload[start_of(2) + random.usize(..6)] ^= 1 << random.u32(..8),
                2 => parts.payload[random.usize(start_of(2)..start_of(4))] ^= 1 << random.u32(..8),
                // This moves the border between the patches, at times to the first one's start.
                _ => {
                    let border =
                        [start_of(2), start_of(2) + 4, random.usize(start_of(2)..=start_of(4))]
                            [turn / 4 % 3];
                    parts.index[12..16].copy_from_slice(&(border as u32 / 4).to_le_bytes());
                }
            }
            files.push(parts.sealed());
        }
    }
    let results = assert_same_results(&files);
    let messages: Vec<_> =
        results.iter().flat_map(|result| result.as_ref().err()).map(ToString::to_string).collect();
    for cause in ["network is damaged", "patch 0"] {
        assert!(messages.iter().any(|message| message.contains(cause)), "{cause}");
    }
}

#[test]
fn a_depth_under_8_bits_is_refused() {
    let file =
        encode(&photo(7, 5, 5, PixelType::GRAY8), &with_arbitrary_network(quick(), 0)).unwrap();
    let mut parts = Parts::of(&file);
    parts.header[7] = 4;
    assert_eq!(decode(&parts.sealed()).unwrap_err().kind(), ErrorKind::Corrupt);
}

/// Its high digits suit `learned`, and its low ones are constant, which suits `dense`.
fn raster_of_both_modes() -> Raster {
    let high = photo(8, 150, 140, PixelType::GRAY16);
    let samples = high.pixels().chunks(2).flat_map(|high| [7, 0, high[0], high[1]]).collect();
    Raster::new(RasterSpec::new(150, 140, 1, Element::U32), samples).unwrap()
}

#[test]
fn crops_of_a_raster_whose_parts_differ_in_mode_are_right() {
    let raster = raster_of_both_modes();
    let file = encode_raster(&mut raster.rows(), &quick()).unwrap();
    let parts = file.windows(6).filter(|bytes| bytes.starts_with(b"\x89L3\n\x01"));
    assert_eq!(parts.map(|bytes| bytes[5]).collect::<Vec<_>>(), [1, 2]);
    let reader = Reader::open(&file).unwrap();
    for (x, y, width, height) in
        [(0, 0, 150, 140), (83, 99, 40, 35), (20, 33, 1, 1), (50, 60, 90, 10)]
    {
        let rows = raster.samples().chunks(600).skip(y).take(height);
        let expected: Vec<u8> = rows.flat_map(|row| row[4 * x..][..4 * width].to_vec()).collect();
        for decoder in decoders() {
            let (x, y, width, height) = (x as i32, y as i32, width as u32, height as u32);
            let in_memory = decoder.decode_raster(View::new(&file).crop(x, y, width, height));
            let by_ranges = decoder.decode_raster(View::new(&reader).crop(x, y, width, height));
            assert!(
                in_memory == by_ranges && by_ranges.unwrap().samples() == expected,
                "{x},{y} on {decoder}"
            );
        }
    }
}

#[test]
fn two_bands_that_are_alike_open_in_every_mode_and_learned_is_no_larger() {
    let band = photo(17, 150, 100, PixelType::GRAY8);
    let samples = band.pixels().iter().flat_map(|&sample| [sample; 2]).collect();
    let raster = Raster::new(RasterSpec::new(150, 100, 2, Element::I8), samples).unwrap();
    let [file, dense] = [quick(), Default::default()]
        .map(|options| encode_raster(&mut raster.rows(), &options).unwrap());
    assert!(file.len() <= dense.len());
    let paeth = encode_raster(&mut raster.rows(), &quick().mode(Mode::Paeth)).unwrap();
    assert!(l3_codec::decode_raster(&paeth).unwrap() == raster);
    for decoder in decoders() {
        assert!(decoder.decode_raster(View::new(&file)).unwrap() == raster, "on {decoder}");
    }
}

#[test]
fn an_image_that_exceeds_a_strip_gets_a_network_for_each() {
    let image = photo(9, 128, 150, PixelType::RGB8);
    let raster = Raster::from(image.clone());
    let file =
        cpu_levels()[0].encode_in_strips(&mut raster.rows(), &quick(), 64 * 3 * 128).unwrap();
    assert_eq!((info(&file).unwrap().version, mode_of(&file)), (2, Mode::Learned));
    assert_decode_everywhere(&[(image, file)]);
}

/// Gives the piece that holds a file's network.
pub fn network_of(file: &[u8]) -> Vec<u8> {
    let parts = Parts::of(file);
    let [start, end] = [4, 8]
        .map(|at| 4 * u32::from_le_bytes(parts.index[at..at + 4].try_into().unwrap()) as usize);
    parts.payload[start..end].to_vec()
}

#[test]
fn a_fit_is_reused_only_for_images_that_it_suits() {
    let like = |seed| photo(seed, 160, 100, PixelType::RGB8);
    let mask = image_from(160, 100, PixelType::GRAY8, |x, _, _| x / 50);
    let fit = Fit::new(&[like(10), mask.clone(), like(11)], &quick()).unwrap();
    assert!(fit.has_network(PixelType::RGB8) && !fit.has_network(PixelType::GRAY8));

    // Its blue is the inverse of what the fit has learned.
    let other = like(14);
    let other = image_from(160, 100, PixelType::RGB8, |x, y, channel| {
        let sample = u32::from(other.pixels()[(3 * (160 * y + x) + channel) as usize]);
        if channel == 2 { 255 - sample } else { sample }
    });
    let images = [like(12), like(13), other, mask];
    let files = images.each_ref().map(|image| encode(image, &quick().reuse(&fit)).unwrap());
    assert_eq!(
        files.each_ref().map(|file| mode_of(file) == Mode::Learned),
        [true, true, true, false]
    );
    assert!(
        network_of(&files[0]) == network_of(&files[1])
            && network_of(&files[0]) != network_of(&files[2])
    );

    if gpu_decoder().is_some() {
        let on_gpu = quick().reuse(&fit.backend(Backend::Gpu).unwrap());
        assert!(
            images.iter().zip(&files).all(|(image, file)| encode(image, &on_gpu).unwrap() == *file)
        );
    }
    assert_decode_everywhere(&images.into_iter().zip(files).collect::<Vec<_>>());
}

#[test]
fn progress_adds_up_to_the_image_and_can_stop_the_work() {
    let image = photo(15, 130, 70, PixelType::RGB8);
    let run = |most: u64| {
        let (done, calls) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
        let (sum, count) = (done.clone(), calls.clone());
        let options = quick().progress(move |bytes| {
            count.fetch_add(1, Ordering::Relaxed);
            match sum.fetch_add(bytes, Ordering::Relaxed) > most {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
        let kind = encode(&image, &options).err().map(|error| error.kind());
        (kind, done.load(Ordering::Relaxed), calls.load(Ordering::Relaxed))
    };
    let (kind, done, calls) = run(u64::MAX);
    assert!(kind.is_none() && done == image.pixels().len() as u64 && calls > 100);
    let (kind, done, _) = run(1000);
    assert!(kind == Some(ErrorKind::Stopped) && done < 2000);
}

#[test]
fn an_effort_out_of_range_is_refused() {
    for effort in [0, 10] {
        let error = encode(&photo(16, 4, 4, PixelType::RGB8), &quick().effort(effort)).unwrap_err();
        assert_eq!(error.to_string(), format!("the effort is 1 to 9, not {effort}"));
    }
}
