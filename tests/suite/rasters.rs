//! Rasters of every sample type, with bands, pages and overviews.

use crate::oracle::{UNTOUCHED, assert_same_bytes};
use crate::raster_oracle::*;
use crate::support::*;
use fastrand::Rng;
use l3_codec::testing::cpu_levels;
use l3_codec::{
    Backend, BorrowedRows, Channels, Downsampling, Element, EncodeOptions, ErrorKind, Layout,
    PixelType, Raster, RasterSpec, Reader, View, decode_raster, encode_raster,
};

fn spec_of(size: (u32, u32), bands: u32, pages: u32, element: Element) -> RasterSpec {
    let mut spec = RasterSpec::new(size.0, size.1, bands, element);
    spec.pages = pages;
    spec
}

fn file_of(raster: &Raster) -> Vec<u8> {
    encode_raster(&mut raster.rows(), &Default::default()).unwrap()
}

#[test]
fn every_bit_pattern_of_every_type_comes_back_on_every_backend() {
    let mut random = Rng::with_seed(200);
    for element in Element::ALL.repeat(4) {
        let size = (random_side(&mut random).min(140), random.u32(1..90));
        let mut spec = spec_of(size, random.u32(1..9), random.u32(1..4), element);
        spec.overviews.extend(random.bool().then_some((size.0.div_ceil(2), 1)));
        let (raster, options) = (random_raster(&mut random, spec), random_options(&mut random));
        let file = in_strips(&raster, &options);
        for level in cpu_levels() {
            assert!(level.encode_in_strips(&mut raster.rows(), &options, 1).unwrap() == file);
        }
        assert_eq!(l3_codec::info(&file).unwrap().spec(), *raster.spec());
        for decoder in decoders() {
            assert_eq!(decoder.decode_raster(View::new(&file)).as_ref(), Ok(&raster), "{decoder}");
        }
    }
}

#[test]
fn every_backend_writes_the_documented_numbers() {
    let mut random = Rng::with_seed(201);
    for (round, element) in Element::ALL.repeat(30).into_iter().enumerate() {
        let (batch, file) = Batch::random(&mut random, element);
        let (expected, reader) = (batch.expected(), Reader::open(&file).unwrap());
        for decoder in decoders() {
            // Each round compiles new shaders.
            if decoder.backend() == Backend::Gpu && round >= 2 * Element::ALL.len() {
                continue;
            }
            let mut output = vec![UNTOUCHED; expected.len()];
            let results = match round % 2 {
                0 => decoder.decode_batch_into(&batch.views(&file), &batch.layout(), &mut output),
                _ => decoder.decode_batch_into(&batch.views(&reader), &batch.layout(), &mut output),
            };
            assert_eq!(results, Ok(vec![Ok(()); 3]), "{batch:?} on {decoder}");
            assert_same_bytes(&output, &expected, (&batch, decoder.to_string()));
        }
    }
}

#[test]
fn over_a_thousand_bands_come_back() {
    let raster = random_raster(&mut Rng::with_seed(202), spec_of((9, 7), 1025, 1, Element::I16));
    let file = file_of(&raster);
    for decoder in decoders() {
        assert_eq!(decoder.decode_raster(View::new(&file)).as_ref(), Ok(&raster), "{decoder}");
    }
}

#[test]
fn what_version_1_can_hold_gets_the_same_bytes_however_it_is_given() {
    let mut random = Rng::with_seed(203);
    for pixel in pixel_types().repeat(3) {
        let (width, height) = (random_side(&mut random), random_side(&mut random));
        let image = random_image(&mut random, width, height, pixel);
        let options = random_options(&mut random);
        let (expected, raster) = (l3_codec::encode(&image, &options).unwrap(), Raster::from(image));
        assert_eq!(expected[4], 1);
        // A `learned` image that exceeds a strip becomes a raster.
        let is_learned = format!("{options:?}").contains("Learned");
        assert!(is_learned || in_strips(&raster, &options) == expected, "{raster:?} {options:?}");

        let rows = raster.samples().chunks(width as usize * pixel.bytes_per_pixel());
        let spaced: Vec<_> = rows.flat_map(|row| [row, &[255; 3]].concat()).collect();
        let stride = spaced.len() / height as usize;
        let mut rows = BorrowedRows::new(raster.spec().clone(), &spaced, stride).unwrap();
        assert!(encode_raster(&mut rows, &options).unwrap() == expected, "{raster:?}");
    }
}

#[test]
fn overviews_are_means_or_corners_of_the_level_before() {
    let mut random = Rng::with_seed(204);
    for (size, downsampling) in [
        ((131, 129), Downsampling::Mean),
        ((1, 200), Downsampling::Mean),
        ((70, 3), Downsampling::Nearest),
    ] {
        let raster = random_raster(&mut random, spec_of(size, 2, 2, Element::I8));
        let file = in_strips(&raster, &EncodeOptions::default().overviews(downsampling));
        let decoded = decode_raster(&file).unwrap();
        assert!(decoded.samples().starts_with(raster.samples()));
        let levels: Vec<_> = decoded.spec().levels().collect();
        assert_eq!(levels.len() as u32, 1 + size.0.max(size.1).ilog2());
        for (level, pair) in (0..).zip(levels.windows(2)) {
            let ((width, height), halved) = (pair[0], pair[1]);
            assert_eq!(halved, ((width / 2).max(1), (height / 2).max(1)));
            let larger = page_of(&decoded, level, 1);
            for (at, &sample) in (0..).zip(page_of(&decoded, level + 1, 1)) {
                let (x, y) = (at / 2 % halved.0 * 2, at / 2 / halved.0 * 2);
                let four = [(x, y), (x + 1, y), (x, y + 1), (x + 1, y + 1)].map(|(x, y)| {
                    let pixel = y.min(height - 1) * width + x.min(width - 1);
                    i32::from(larger[(2 * pixel + at % 2) as usize] as i8)
                });
                let mean = (four.iter().sum::<i32>() + 2).div_euclid(4);
                let expected = if downsampling == Downsampling::Mean { mean } else { four[0] };
                assert_eq!(i32::from(sample as i8), expected, "{size:?}, level {level}");
            }
        }
    }
}

#[test]
fn the_indices_of_a_tiffs_palette_are_never_averaged() {
    let mut spec = spec_of((2, 1), 1, 1, Element::U16);
    spec.metadata.tiff_tags.push(l3_codec::TiffTag::new(320, 3, vec![0; 6]));
    let raster = Raster::new(spec, vec![2, 0, 10, 0]).unwrap();
    let file = in_strips(&raster, &EncodeOptions::default().overviews(Downsampling::Mean));
    assert_eq!(page_of(&decode_raster(&file).unwrap(), 1, 0), [2, 0]);
}

#[test]
fn the_mean_of_floats_leaves_out_nans() {
    let samples = [1.0, f32::NAN, 2.0, 6.0].map(f32::to_le_bytes).concat();
    let raster = Raster::new(spec_of((2, 2), 1, 1, Element::F32), samples).unwrap();
    let file = in_strips(&raster, &EncodeOptions::default().overviews(Downsampling::Mean));
    assert_eq!(page_of(&decode_raster(&file).unwrap(), 1, 0), 3_f32.to_le_bytes());
}

#[test]
fn an_image_with_overviews_still_decodes_as_an_image() {
    let image = random_image(&mut Rng::with_seed(205), 90, 70, PixelType::RGB8);
    let options = EncodeOptions::default().overviews(Downsampling::Mean);
    assert_decode_everywhere(&[(image.clone(), l3_codec::encode(&image, &options).unwrap())]);
}

#[test]
fn a_view_that_does_not_suit_names_the_cause() {
    let raster = random_raster(&mut Rng::with_seed(206), spec_of((4, 4), 5, 2, Element::I16));
    let file = file_of(&raster);
    let (view, layout) = (View::new(&file), |to, element| Layout::new(4, 4, to, element));
    let stored = || layout(Channels::Bands(5), Element::I16);
    let cases = [
        (view, stored(), "has 2 pages"),
        (view.page(2), stored(), "no page 2"),
        (view.page(0).level(1), stored(), "no level 1"),
        (view.page(0), stored().bands(&[0, 1, 2, 3, 5]), "no band 5"),
        (view.page(0), layout(Channels::Bands(4), Element::I16), "5 stored channels"),
        (view.page(0), layout(Channels::Bands(5), Element::U16), "every int16"),
        (view.page(0), layout(Channels::Rgb, Element::F32), "up to 4 bands"),
        (view.page(0).place(0, 0, 0), stored(), "on the GPU"),
    ];
    for decoder in decoders() {
        for (view, layout, cause) in &cases {
            let results = decoder.decode_batch_into(&[*view], layout, &mut [0; 999]).unwrap();
            let error = results[0].as_ref().unwrap_err();
            assert!(error.to_string().contains(cause), "{error} on {decoder}");
        }
        let error = decoder.decode(&file).unwrap_err();
        assert!(error.to_string().contains("decode_raster"), "{error} on {decoder}");
    }
}

#[test]
fn damage_to_any_byte_is_found() {
    let mut spec = spec_of((5, 40), 5, 2, Element::F32);
    spec.overviews.push((2, 2));
    let file = in_strips(&random_raster(&mut Rng::with_seed(207), spec), &Default::default());
    for at in (0..file.len()).filter(|at| *at < 1000 || at % 7 == 0) {
        let mut damaged = file.clone();
        damaged[at] ^= 1 << (at % 8);
        assert!(decode_raster(&damaged).is_err(), "byte {at}");
        let reader = Reader::open(&damaged);
        assert!(reader.and_then(|reader| decoders()[1].verify(reader)).is_err(), "byte {at}");
        assert!(decode_raster(&file[..at]).is_err(), "{at} bytes");
    }
}

#[test]
fn a_false_count_is_refused_from_the_header() {
    let mut spec = spec_of((5, 4), 5, 2, Element::F32);
    spec.overviews.push((2, 2));
    let file = file_of(&random_raster(&mut Rng::with_seed(208), spec));
    let cases: [(usize, &[u8], &str); 6] = [
        (40, &[255, 255], "cannot hold"),
        (40, &[0, 0], "0 bands"),
        (24, &[0, 0, 16, 0], "cannot hold"),
        (24, &[255; 4], "pages"),
        (43, &[255], "cut short"),
        (48, &[6], "cannot follow"),
    ];
    for (at, bytes, cause) in cases {
        let mut head = file[..56].to_vec();
        head[at..at + bytes.len()].copy_from_slice(bytes);
        let checksum = crc32fast::hash(&[&head[..28], &head[32..]].concat());
        head[28..32].copy_from_slice(&checksum.to_le_bytes());
        let error = l3_codec::info_from_header(&head).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Corrupt);
        assert!(error.to_string().contains(cause), "{error}");
    }
}
