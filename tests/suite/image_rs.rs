//! Through the `image` crate.

use crate::support::*;
use fastrand::Rng;
use image::{DynamicImage, ImageDecoder, ImageEncoder};
use l3_codec::convert::{self, Format};
use l3_codec::image_rs::{L3Decoder, L3Encoder, register_hooks};
use l3_codec::{Image, Metadata, PixelType, decode, encode};

/// Every pixel type, plain and with each kind of metadata that changes how it is shown.
fn images() -> Vec<Image> {
    let mut random = Rng::with_seed(50);
    let mut images = Vec::new();
    for pixel in pixel_types() {
        let image = image_from(19, 7, pixel, |x, _, _| if x == 3 { 1 } else { random.u32(..) });
        let (mut keyed, mut palette) = (Metadata::default(), Metadata::default());
        keyed.transparent_color = Some(vec![1; pixel.channels().into()]);
        palette.palette =
            Some((0..1u32 << pixel.depth().min(8)).map(|i| [i as u8, 9, !i as u8]).collect());
        let mut translucent = palette.clone();
        translucent.palette_alpha = Some(vec![100]);
        let kinds = [Metadata::default(), keyed, palette, translucent];
        images.extend(kinds.into_iter().flat_map(|metadata| image.clone().with_metadata(metadata)));
    }
    images
}

#[test]
fn an_l3_file_opens_as_its_png_does() {
    register_hooks();
    register_hooks();
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join(format!("{}.L3", std::process::id()));
    for image in images() {
        let expected =
            image::load_from_memory(&convert::write(&image, Format::Png).unwrap().bytes).unwrap();
        let file = encode(&image, &Default::default()).unwrap();
        std::fs::write(&path, &file).unwrap();
        assert_eq!(image::open(&path).unwrap(), expected);
        assert_eq!(image::load_from_memory(&file).unwrap(), expected);
        assert!(image::load_from_memory(&file[..file.len() - 1]).is_err());
        assert_eq!(DynamicImage::from(image), expected);
    }
    std::fs::remove_file(path).unwrap();
}

#[test]
fn a_dynamic_image_is_written_as_it_is_or_refused() {
    for picture in images().into_iter().map(DynamicImage::from) {
        let mut file = Vec::new();
        picture.write_with_encoder(L3Encoder::new(&mut file)).unwrap();
        assert_eq!(decode(&file).unwrap().pixels(), picture.as_bytes());
        assert_eq!(decode(&file), Image::try_from(picture));
    }
    let floats = DynamicImage::new_rgb32f(2, 2);
    assert!(floats.write_with_encoder(L3Encoder::new(Vec::new())).is_err());
    assert!(Image::try_from(floats).unwrap_err().to_string().contains("float"));
}

#[test]
fn the_profile_and_exif_pass_through() {
    let mut file = Vec::new();
    let mut encoder = L3Encoder::new(&mut file);
    encoder.set_icc_profile(vec![1, 2]).unwrap();
    encoder.set_exif_metadata(vec![3]).unwrap();
    encoder.write_image(&[7], 1, 1, image::ExtendedColorType::L8).unwrap();
    let mut decoder = L3Decoder::new(&file[..]).unwrap();
    assert_eq!(decoder.icc_profile().unwrap(), Some(vec![1, 2]));
    assert_eq!(decoder.exif_metadata().unwrap(), Some(vec![3]));
    assert_eq!(decode(&file).unwrap().pixel_type(), PixelType::GRAY8);
}
