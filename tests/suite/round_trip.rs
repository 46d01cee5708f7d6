//! Every backend gives back the source.

use crate::support::*;
use fastrand::Rng;
use l3_codec::{
    Backend, Decoder, EncodeOptions, ErrorKind, Image, Metadata, Mode, PixelType, encode,
};

fn case(image: Image, options: &EncodeOptions) -> (Image, Vec<u8>) {
    let file = encode_everywhere(&image, options);
    (image, file)
}

#[test]
fn random_sizes_types_and_contents() {
    let mut random = Rng::with_seed(1);
    let cases: Vec<_> = (0..500).map(|_| random_case(&mut random)).collect();
    assert_decode_everywhere(&cases);
}

#[test]
fn every_type_with_every_option_at_every_row_alignment() {
    let mut random = Rng::with_seed(2);
    let mut cases = Vec::new();
    for pixel in pixel_types() {
        for options in all_options() {
            for (width, height) in
                [(1, 1), (2, 9), (3, 5), (257, 35), (514, 3), (531, 10), (272, 33)]
            {
                cases.push(case(random_image(&mut random, width, height, pixel), &options));
            }
        }
    }
    assert_decode_everywhere(&cases);
}

#[test]
fn long_thin_images() {
    let mut random = Rng::with_seed(3);
    let mut cases = Vec::new();
    for options in all_options().into_iter().step_by(2) {
        for (width, height, pixel) in [
            (32768, 1, PixelType::RGBA16),
            (1, 32768, PixelType::RGB8),
            (70001, 3, PixelType::GRAY8),
        ] {
            cases.push(case(random_image(&mut random, width, height, pixel), &options));
        }
    }
    assert_decode_everywhere(&cases);
}

/// A cyclic sequence in which each run of three bytes occurs exactly once.
fn de_bruijn_bytes() -> Vec<u8> {
    let mut sequence = Vec::new();
    for a in 0..=255u8 {
        sequence.push(a);
        for b in a..=255 {
            (a..=255).skip(1).for_each(|c| sequence.extend([a, b, c]));
        }
    }
    sequence
}

/// The decoders must predict as the encoder did for every three samples that can lie above one.
#[test]
fn all_paeth_inputs() {
    let sequence = de_bruijn_bytes();
    // A 128-pixel patch gives 126 triples in each of its first 127 rows. A second image, moved by
    // 8 columns, puts each triple in the other half of a shader's word.
    let cases = [0, 8].map(|shift| {
        let image = image_from(4096, 33 * 128, PixelType::GRAY8, |x, y, _| {
            let row = (y / 128 * 32 + x / 128) * 127 + y % 128;
            sequence[(row * 126 + x % 128 + shift) as usize % sequence.len()].into()
        });
        let mut seen = vec![false; 1 << 24];
        for (_, row) in image.pixels().chunks(4096).enumerate().filter(|(y, _)| y % 128 != 127) {
            for above in row.chunks(128).flat_map(|patch_row| patch_row.windows(3)) {
                seen[u32::from_le_bytes([above[0], above[1], above[2], 0]) as usize] = true;
            }
        }
        assert!(seen.iter().all(|&seen| seen), "the image misses an input");
        case(image, &EncodeOptions::default().mode(Mode::Paeth).patch_size(128))
    });
    assert_decode_everywhere(&cases);
}

/// Worked by hand from docs/format.md, so that the encoder and decoders cannot drift together.
#[test]
fn a_small_paeth_file_is_as_the_specification_says() {
    let image = Image::new(3, 2, PixelType::GRAY8, vec![130, 131, 133, 131, 134, 133]).unwrap();
    let file = encode(&image, &EncodeOptions::default().mode(Mode::Paeth)).unwrap();
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect();
    // Row 0: residuals 2, 3, 5, 5...; base 2, width 2. Row 1 predicts 131, 133, 131, 133...
    // so its residuals are 0, 1, 2, 0...; base 0, width 2.
    let expected = Parts {
        header: [*b"\x89L3\n", [1, 0, 1, 8], [3, 0, 0, 0], [2, 0, 0, 0], [32, 32, 0, 0]].concat(),
        metadata: vec![],
        index: words(&[0, 7]),
        payload: words(&[0x22, 2, 0, 0xffff_fff4, 0xffff_ffff, 0x24, 0]),
    };
    assert_eq!(file, expected.sealed());
    assert_decode_everywhere(&[(image, file)]);
}

#[test]
fn metadata_is_carried_and_not_applied() {
    let mut metadata = Metadata::default();
    metadata.icc_profile = Some(vec![1, 2, 3, 4, 5]);
    metadata.gamma = Some(45455);
    metadata.srgb_intent = Some(2);
    metadata.exif = Some(b"MM\0*".to_vec());
    metadata.png_chunks = vec![(*b"tEXt", b"a\0b".to_vec()), (*b"tEXt", vec![])];
    let mut keyed = metadata.clone();
    keyed.transparent_color = Some(vec![1, 2, 40000]);
    // Two labels share a colour, and some indices have none.
    metadata.palette = Some(vec![[9, 9, 9], [9, 9, 9], [1, 2, 3]]);
    metadata.palette_alpha = Some(vec![0, 128]);

    let cases =
        [(PixelType::GRAY8, metadata), (PixelType::RGB16, keyed)].map(|(pixel, metadata)| {
            let image = image_from(40, 7, pixel, |x, y, _| x + y).with_metadata(metadata).unwrap();
            case(image, &EncodeOptions::default())
        });
    assert_decode_everywhere(&cases);
    assert_eq!(&l3_codec::info(&cases[0].1).unwrap().metadata, cases[0].0.metadata());
}

#[test]
fn the_bytes_do_not_depend_on_the_thread_count() {
    let image = random_image(&mut Rng::with_seed(4), 500, 700, PixelType::RGB8);
    for options in all_options() {
        let [one, many] = [1, 7].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| encode(&image, &options).unwrap())
        });
        assert!(one == many, "{options:?}");
    }
}

#[test]
fn wrong_arguments_are_refused() {
    let kind = |result: l3_codec::Result<Image>| result.unwrap_err().kind();
    assert_eq!(kind(Image::new(2, 2, PixelType::RGB8, vec![0; 11])), ErrorKind::InvalidArgument);
    assert_eq!(kind(Image::new(0, 2, PixelType::RGB8, vec![])), ErrorKind::Unsupported);
    let two_bits = PixelType::new(1, 2).unwrap();
    assert_eq!(kind(Image::new(1, 1, two_bits, vec![4])), ErrorKind::InvalidArgument);
    assert!(PixelType::new(5, 8).is_err() && PixelType::new(3, 4).is_err());

    let rgb = Image::new(1, 1, PixelType::RGB8, vec![0; 3]).unwrap();
    let options = EncodeOptions::default().mode(Mode::Paeth).patch_size(48);
    assert_eq!(encode(&rgb, &options).unwrap_err().kind(), ErrorKind::InvalidArgument);
    let mut metadata = Metadata::default();
    metadata.palette = Some(vec![[0; 3]]);
    assert_eq!(kind(rgb.with_metadata(metadata)), ErrorKind::InvalidArgument);
}

#[test]
fn auto_decodes_anywhere_and_an_empty_batch_is_no_error() {
    let (image, file) = random_case(&mut Rng::with_seed(5));
    let auto = Decoder::new(Backend::Auto).unwrap();
    assert_eq!(auto.decode(&file), Ok(image));
    for decoder in decoders() {
        assert_eq!(decoder.decode_batch(&[] as &[&[u8]]), []);
    }
}

#[test]
fn decoding_into_a_slice_writes_the_rows_and_nothing_else() {
    let mut random = Rng::with_seed(8);
    for _ in 0..60 {
        let (image, file) = random_case(&mut random);
        let row_bytes = image.pixels().len() / image.height() as usize;
        let stride = row_bytes + [0, 1, 77][random.usize(..3)];
        let needed = stride * (image.height() as usize - 1) + row_bytes;
        let mut expected = vec![0xa5; needed + [0, 300][random.usize(..2)]];
        for (row, pixels) in expected.chunks_mut(stride).zip(image.pixels().chunks(row_bytes)) {
            row[..row_bytes].copy_from_slice(pixels);
        }
        for decoder in decoders() {
            let mut pixels = vec![0xa5; expected.len()];
            for (length, stride) in [(needed - 1, stride), (needed, row_bytes - 1)] {
                let error = decoder.decode_into(&file, &mut pixels[..length], stride).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::InvalidArgument);
            }
            assert_eq!(decoder.decode_into(&file, &mut pixels, stride), l3_codec::info(&file));
            assert!(pixels == expected, "{image:?} on {decoder}");
        }
    }
}
