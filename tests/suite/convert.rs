//! Other formats: what is stored comes through, or the refusal names the cause.

use crate::support::*;
use fastrand::Rng;
use image::{ExtendedColorType, ImageEncoder};
use l3_codec::convert::{self, Format};
use l3_codec::{ErrorKind, Image, Limits, Metadata, PixelType};
use std::io::Cursor;
use tiff::encoder::{TiffEncoder, TiffValue, colortype};
use tiff::tags::Tag;

fn read(file: &[u8]) -> l3_codec::Result<Image> {
    convert::read(file, &Limits::default())
}

fn assert_refused(file: &[u8], cause: &str) {
    let error = read(file).unwrap_err();
    assert!(error.to_string().contains(cause), "expected `{cause}` in: {error}");
}

const WRITABLE: [Format; 10] = {
    use Format::*;
    [Png, Tiff, WebP, Bmp, Pbm, Pgm, Ppm, Pam, Pnm, Qoi]
};

#[test]
fn each_format_gives_back_the_same_colours_or_refuses() {
    let mut random = Rng::with_seed(20);
    let mut exact = 0;
    for pixel in pixel_types() {
        let image = image_from(13, 6, pixel, |_, _, _| random.u32(..));
        let shown = |file: &[u8]| image::load_from_memory(file).unwrap().to_rgba16();
        let expected = shown(&convert::write(&image, Format::Png).unwrap().bytes);
        for format in WRITABLE {
            let written = match convert::write(&image, format) {
                Ok(written) => written,
                Err(error) => {
                    assert!(error.to_string().contains("cannot hold"), "{error}");
                    continue;
                }
            };
            assert_eq!(shown(&written.bytes), expected, "{pixel} as {format}");
            if written.notes.is_empty() {
                assert_eq!(
                    read(&written.bytes).unwrap().pixels(),
                    image.pixels(),
                    "{pixel} as {format}"
                );
                exact += 1;
            }
        }
        assert!(convert::write(&image, Format::Jpeg).is_err());
    }
    assert_eq!(exact, 11 + 6 + 2 + 3 + 1 + 5 + 2 + 11 + 11 + 2);
}

#[test]
fn truncated_files_of_every_format_are_refused() {
    let mut random = Rng::with_seed(21);
    let image = image_from(40, 30, PixelType::RGB8, |_, _, _| random.u32(..));
    let mut jpeg = Vec::new();
    image::codecs::jpeg::JpegEncoder::new(&mut jpeg)
        .encode(image.pixels(), 40, 30, ExtendedColorType::Rgb8)
        .unwrap();
    let written = WRITABLE.into_iter().flat_map(|format| convert::write(&image, format));
    for file in written.map(|written| written.bytes).chain([jpeg]) {
        assert_eq!(read(&file).unwrap().width(), 40);
        for length in (0..file.len() - 16).step_by(7) {
            assert!(
                read(&file[..length]).is_err(),
                "{:?} cut to {length}",
                Format::from_content(&file)
            );
        }
    }
}

fn palette_image() -> Image {
    let mut metadata = Metadata::default();
    metadata.palette = Some(vec![[9, 8, 7], [9, 8, 7], [1, 2, 3]]);
    metadata.palette_alpha = Some(vec![0]);
    metadata.gamma = Some(50000);
    metadata.srgb_intent = Some(1);
    metadata.icc_profile = Some(vec![3; 200]);
    metadata.exif = Some(b"MM\0*\0\0\0\x08\0\0".to_vec());
    metadata.png_chunks = vec![(*b"sBIT", vec![8, 8, 8]), (*b"tEXt", b"Title\0x".to_vec())];
    let image = Image::new(3, 1, PixelType::new(1, 2).unwrap(), vec![0, 1, 2]).unwrap();
    image.with_metadata(metadata).unwrap()
}

#[test]
fn png_keeps_indices_and_metadata_in_a_valid_order() {
    let file = convert::write(&palette_image(), Format::Png).unwrap().bytes;
    assert_eq!(read(&file), Ok(palette_image()));
    let at = |name: &[u8]| file.windows(4).position(|bytes| bytes == name).unwrap();
    assert!([b"gAMA", b"sRGB", b"iCCP", b"sBIT"].iter().all(|name| at(*name) < at(b"PLTE")));
    assert!(at(b"PLTE") < at(b"tRNS") && at(b"tRNS") < at(b"IDAT"));
}

#[test]
fn a_format_without_palettes_gets_the_colours_and_a_note() {
    let written = convert::write(&palette_image(), Format::Qoi).unwrap();
    assert_eq!(read(&written.bytes).unwrap().pixels(), [9, 8, 7, 0, 9, 8, 7, 255, 1, 2, 3, 255]);
    assert!(written.notes[0].contains("palette") && written.notes[1].contains("metadata"));
}

#[test]
fn a_palette_bmp_keeps_its_indices() {
    let words =
        |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    // 3x1 pixels of 4 bits, with two equal colours.
    let header = words(&[70, 0, 66, 40, 3, 1, 0x0004_0001, 0, 4, 0, 0, 3, 0]);
    let file = [&b"BM"[..], &header, &words(&[0x090807, 0x090807, 0x010203]), &[0x10, 0x20, 0, 0]]
        .concat();
    let image = read(&file).unwrap();
    assert_eq!((image.pixels(), image.pixel_type().depth()), (&[1, 0, 2][..], 4));
    assert_eq!(image.metadata().palette, palette_image().metadata().palette);
    assert_refused(&[&file[..66], &[0x10, 0x30, 0, 0]].concat(), "past the end");
}

#[test]
fn webp_carries_its_profile_and_exif_and_tiff_its_orientation() {
    let mut file = Vec::new();
    let mut encoder = image::codecs::webp::WebPEncoder::new_lossless(&mut file);
    encoder.set_icc_profile(vec![5; 40]).unwrap();
    encoder.set_exif_metadata(b"II*\0\x08\0\0\0\0\0".to_vec()).unwrap();
    encoder.write_image(&[1, 2, 3, 0], 1, 1, ExtendedColorType::Rgba8).unwrap();
    let image = read(&file).unwrap();
    assert_eq!(image.pixels(), [1, 2, 3, 0]);
    assert_eq!(image.metadata().icc_profile, Some(vec![5; 40]));
    assert_eq!(read(&convert::write(&image, Format::WebP).unwrap().bytes), Ok(image));

    let image = read(&tagged_tiff(Tag::Orientation, 6u16)).unwrap();
    let orientation =
        image::metadata::Orientation::from_exif_chunk(image.metadata().exif.as_ref().unwrap());
    assert_eq!((image.width(), orientation), (2, Some(image::metadata::Orientation::Rotate90)));
}

fn tiff(
    write: impl FnOnce(&mut TiffEncoder<Cursor<&mut Vec<u8>>>) -> tiff::TiffResult<()>,
) -> Vec<u8> {
    let mut file = Vec::new();
    write(&mut TiffEncoder::new(Cursor::new(&mut file)).unwrap()).unwrap();
    file
}

/// The gray samples 1 and 2, with one more tag.
fn tagged_tiff(tag: Tag, value: impl TiffValue) -> Vec<u8> {
    tiff(|encoder| {
        let mut page = encoder.new_image::<colortype::Gray8>(2, 1).unwrap();
        page.encoder().write_tag(tag, value).unwrap();
        page.write_data(&[1, 2])
    })
}

#[test]
fn a_tiff_keeps_a_large_profile_and_samples_that_count_from_white() {
    let image = read(&tagged_tiff(Tag::IccProfile, &[7u8; 3000][..])).unwrap();
    assert_eq!(image.metadata().icc_profile, Some(vec![7; 3000]));
    let image = read(&tagged_tiff(Tag::PhotometricInterpretation, 0u16)).unwrap();
    assert_eq!(image.pixels(), [1, 2]);
    assert_eq!(image.metadata().palette.as_ref().unwrap()[1], [254; 3]);
}

#[test]
fn tiffs_that_would_be_misread_are_refused() {
    assert_refused(&tagged_tiff(Tag::ImageDescription, "ImageJ=1.5\nimages=5\n"), "several pages");
    assert_refused(&tagged_tiff(Tag::Compression, 34887u16), "LERC");
    let mut twelve_bits = tagged_tiff(Tag::Artist, "");
    let entry = twelve_bits.windows(4).position(|bytes| bytes == [2, 1, 3, 0]).unwrap();
    twelve_bits[entry + 8] = 12;
    assert_refused(&twelve_bits, "maximum of 4095");
}

#[test]
fn a_tiff_may_have_the_lowest_bit_first() {
    assert_eq!(read(&tagged_tiff(Tag::FillOrder, 2u16)).unwrap().pixels(), [0x80, 0x40]);
}

#[test]
fn a_bmp_keeps_its_profile_and_hides_no_channel() {
    let bmp = |header: &[u32], rest: &[u8]| {
        let start = [0, 0, 14 + 4 * header.len() as u32];
        [b"BM", bytemuck::cast_slice(&start), bytemuck::cast_slice(header), rest].concat()
    };
    let mut header = [0; 31];
    header[..4].copy_from_slice(&[124, 2, 1, 0x0020_0001]);
    assert_refused(&bmp(&header, &[1, 2, 3, 4, 5, 6, 7, 8]), "fourth channel");
    (header[14], header[28], header[29]) = (u32::from_be_bytes(*b"MBED"), 132, 3);
    let image = read(&bmp(&header, &[1, 2, 3, 0, 5, 6, 7, 0, 9, 9, 9])).unwrap();
    assert_eq!(image.pixels(), [3, 2, 1, 7, 6, 5]);
    assert_eq!(image.metadata().icc_profile, Some(vec![9; 3]));
}

#[test]
fn input_that_would_lose_something_is_refused_by_name() {
    assert_refused(&tiff(|file| file.write_image::<colortype::Gray32Float>(1, 1, &[0.5])), "float");
    assert_refused(&tiff(|file| file.write_image::<colortype::GrayI16>(1, 1, &[-1])), "signed");
    assert_refused(&tiff(|file| file.write_image::<colortype::Gray32>(1, 1, &[1])), "16 bits");
    assert_refused(&tiff(|file| file.write_image::<colortype::CMYK8>(1, 1, &[1; 4])), "CMYK");
    let two_pages =
        tiff(|file| (0..2).try_for_each(|_| file.write_image::<colortype::Gray8>(1, 1, &[1])));
    assert_refused(&two_pages, "several pages");

    let mut animated = Vec::new();
    let mut encoder = png::Encoder::new(&mut animated, 1, 1);
    encoder.set_animated(2, 0).unwrap();
    let mut writer = encoder.write_header().unwrap();
    (0..2).for_each(|frame| writer.write_image_data(&[frame]).unwrap());
    writer.finish().unwrap();
    assert_refused(&animated, "animation");

    assert_refused(b"P5 1 1 255 aP5 1 1 255 b", "several images");
    assert_refused(b"P5 1 1 1023 \x01\x02", "maximum of 1023");
    assert_refused(b"GIF89a", "GIF");
    assert_refused(b"plain text", "not a PNG");
}

#[test]
fn a_small_file_cannot_claim_a_huge_image() {
    assert_eq!(read(b"P6 900000 900000 255 ").unwrap_err().kind(), ErrorKind::TooLarge);
    let png = convert::write(&palette_image(), Format::Png).unwrap().bytes;
    let error = convert::read(&png, &Limits::default().max_image_bytes(2)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
}
