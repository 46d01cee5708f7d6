//! What is particular to `dense`: its layout, its tools, and its bounds on size.

use crate::support::*;
use fastrand::Rng;
use l3_codec::{Image, PixelType, decode};

fn dense(image: &Image) -> Vec<u8> {
    encode_everywhere(image, &Default::default())
}

/// Packs a stream that is written in reading order, such as `1 0100`. A number's lowest bit is first.
fn bits(text: &str) -> Vec<u8> {
    let digits: Vec<u8> =
        text.bytes().filter(|&digit| digit != b' ').map(|digit| digit & 1).collect();
    digits.chunks(8).map(|byte| byte.iter().rfold(0, |value, bit| value << 1 | bit)).collect()
}

/// A gray file with one row of patches.
fn gray_file(width: u8, height: u8, values: &[u8], row: &[u8]) -> Vec<u8> {
    let mut payload = [values, row].concat();
    payload.resize(payload.len().next_multiple_of(4), 0);
    let header = [*b"\x89L3\n", [1, 1, 1, 8], [width, 0, 0, 0], [height, 0, 0, 0], [16, 32, 0, 0]];
    let index = [0, values.len(), payload.len()].map(|at| (at as u32 / 4).to_le_bytes());
    Parts { header: header.concat(), metadata: vec![], index: index.concat(), payload }.sealed()
}

fn gray(width: u32, pixels: Vec<u8>) -> Image {
    Image::new(width, pixels.len() as u32 / width, PixelType::GRAY8, pixels).unwrap()
}

/// Worked by hand from docs/format.md, so that the encoder and decoders cannot drift together.
#[test]
fn each_kind_of_patch_is_as_the_specification_says() {
    // Flat, a repeat of it, and a raw patch of three columns.
    let plain = gray_file(35, 1, &[], &[1, 0, 2, 9, 4, 5, 6]);
    let plain_image = gray(35, [vec![9; 32], vec![4, 5, 6]].concat());

    // Flat, and a run of four repeats.
    let run = (gray(80, vec![9; 80]), gray_file(80, 1, &[], &[1, 129, 0, 9]));
    assert_eq!(dense(&run.0), run.1);

    // The first with a table of four values, so 2 bits a sample: 3, then 0, 1 and 2.
    let table = [10, 0, 20, 0, 30, 0, 40, 0];
    let ranked = gray_file(35, 1, &table, &[1, 0, 2, 3, 0b10_01_00]);
    let ranked_image = gray(35, [vec![40; 32], vec![10, 20, 30]].concat());

    // Colour 5, order 1. Row 0: columns 2 to 3 get a new colour, 3 more. Row 1: column 2 gets the
    // most recent colour, which is still 5, and column 3 stays.
    let stream = bits("10100000 1000  1 1 0100 1 1100 1 001 000  0  1 1 0100 0 01  0");
    let painted = gray_file(4, 2, &[], &[&[2 * stream.len() as u8 + 2], &stream[..]].concat());
    let painted_image = gray(4, vec![5, 5, 8, 8, 5, 5, 5, 8]);

    // Colour 100, 2 bytes of low bits, and the weights 4, 0, 4, 0. The codes stay 2 and fall to 0.
    // The left residuals are 0 1 -1 2 0 0 0 0 in row 0, and 1 and then zeros in row 1.
    let unary = "00100110 0100000000 1 0001 0001 0011 0001  1 0001  1 01 1 001 1111  01 1111111";
    let stream = [bits(unary), bits("00100000 00000000")].concat();
    let predicted = gray_file(5, 2, &[], &[&[2 * stream.len() as u8 + 1], &stream[..]].concat());
    let predicted_image = gray(5, vec![100, 101, 100, 102, 102, 102, 101, 102, 102, 102]);

    assert_eq!(dense(&plain_image), plain);
    assert_decode_everywhere(&[
        (plain_image, plain),
        run,
        (ranked_image, ranked),
        (painted_image, painted),
        (predicted_image, predicted),
    ]);
}

#[test]
fn rows_that_do_not_add_up_are_damaged() {
    let rows: [&[u8]; 6] =
        [&[], &[1, 128, 0, 7], &[0, 1, 7], &[1, 2], &[1, 1, 7, 7, 0, 0, 0, 0], &[1, 255, 255, 7]];
    let files = rows.map(|row| gray_file(20, 1, &[], row));
    for decoder in decoders() {
        for result in decoder.decode_batch(&files) {
            assert_eq!(result.unwrap_err().to_string(), "patch 0 is damaged", "{decoder}");
        }
    }
    assert!(
        decode(&gray_file(1, 1, &[0, 1, 0, 1], &[1, 0]))
            .unwrap_err()
            .to_string()
            .contains("value table")
    );
}

/// Most altered streams fail only the check of their length, which would hide a decoder that read
/// them differently. Trying every length for a random stream finds the one that decodes, if any.
#[test]
fn random_streams_of_every_length_decode_alike() {
    let mut random = Rng::with_seed(30);
    let mut files = Vec::new();
    for _ in 0..500 {
        let pixel = random.choice(pixel_types()).unwrap();
        let mut parts = Parts::of(&dense(&image_from(16, random.u32(1..4), pixel, |_, _, _| 0)));
        let ones = random.u8(1..4);
        let stream: Vec<u8> =
            (0..120).map(|_| (0..ones).fold(0, |byte, _| byte | random.u8(..))).collect();
        let table = if random.bool() { vec![] } else { vec![1, 0, 0, 0] };
        for length in 1..stream.len() {
            let entry = 2 * length + 2;
            let entry = if entry < 128 {
                vec![entry as u8]
            } else {
                vec![entry as u8 | 128, (entry / 128) as u8]
            };
            parts.payload = [&table, &entry[..], &stream[..length]].concat();
            parts.payload.resize(parts.payload.len().next_multiple_of(4), 0);
            parts.index = [0, table.len(), parts.payload.len()]
                .map(|at| (at as u32 / 4).to_le_bytes())
                .concat();
            files.push(parts.sealed());
        }
    }
    assert!(assert_same_results(&files).iter().flatten().count() > 100);
}

/// A flipped low bit or weight changes the pixels and not the lengths, and so reaches predictions
/// that no encoder would choose.
#[test]
fn every_flipped_bit_of_a_predicted_patch_decodes_alike() {
    let mut random = Rng::with_seed(31);
    let mut files = Vec::new();
    for pixel in [PixelType::GRAY8, PixelType::RGBA8, PixelType::GRAY_ALPHA16, PixelType::RGB16] {
        for noise in [1, 5, u32::from(pixel.depth()) - 1] {
            let sample = |x, y, _| 9 * x + 5 * y + random.u32(..1 << if x < 8 { noise } else { 1 });
            let parts = Parts::of(&dense(&image_from(16, 5, pixel, sample)));
            files.extend((0..8 * parts.payload.len()).map(|bit| {
                let mut parts = parts.clone();
                parts.payload[bit / 8] ^= 1 << (bit % 8);
                parts.sealed()
            }));
        }
    }
    let valid = assert_same_results(&files).iter().flatten().count();
    assert!(valid > files.len() / 4 && valid < files.len() * 9 / 10, "{valid} of {}", files.len());
}

#[test]
fn the_largest_differences_survive() {
    let cases = [1u32 << 7, 1 << 15].map(|half| {
        let pixel = if half == 128 { PixelType::RGB8 } else { PixelType::GRAY16 };
        // The ramp keeps a value table from paying.
        let image = image_from(16 + 512, 128, pixel, |x, y, _| match (x, y) {
            (16.., _) => x * 128 + y * 129 % 128 + y,
            (5, 7) => half,
            (_, 20..30) if x == y - 20 => half + y,
            _ => 0,
        });
        let file = dense(&image);
        (image, file)
    });
    assert_decode_everywhere(&cases);
}

#[test]
fn sizes_keep_their_bounds() {
    let mut random = Rng::with_seed(32);
    let size = |image: &Image| dense(image).len() as f64 / image.pixels().len() as f64;
    for pixel in pixel_types() {
        let noise = image_from(257, 251, pixel, |_, _, _| random.u32(..));
        let stored = f64::from(pixel.depth()) / f64::from(pixel.depth().max(8));
        assert!(size(&noise) < stored + 0.005, "{pixel}");
        assert!(size(&image_from(512, 256, pixel, |_, _, _| 77)) < 0.004, "{pixel}");
    }
    assert!(dense(&image_from(4200, 64, PixelType::GRAY8, |_, _, _| 0)).len() < 100);
    // Scaled data costs what it did before the scaling, and its table.
    let narrow = image_from(256, 256, PixelType::RGB8, |x, y, _| x / 2 + y / 4 + random.u32(..8));
    let wide = narrow.pixels().iter().flat_map(|&sample| [sample; 2]).collect();
    let wide = Image::new(256, 256, PixelType::RGB16, wide).unwrap();
    assert!(dense(&wide).len() < dense(&narrow).len() + 1000);
}
