//! What the sections of the corpus benchmark share.

use crate::bench::images::BenchImage;
use crate::bench::measurement::Measurement;
use anyhow::Result;
use l3_codec::{Image, PixelType};

pub fn print(input: &str, measurements: impl IntoIterator<Item = Measurement>) {
    measurements.into_iter().for_each(|measurement| println!("{input:<20} {measurement}"));
}

pub fn raw_bytes(images: &[BenchImage]) -> usize {
    images.iter().map(|input| input.image.pixels().len()).sum()
}

/// Tiles the plane with copies of a photograph, and cuts out a rectangle. Each column of copies is
/// shifted up by a third, so that PNG finds no repeats.
pub fn tiled(
    photo: &Image,
    (left, top): (usize, usize),
    (width, height): (usize, usize),
) -> Result<BenchImage> {
    let rows: Vec<_> = photo.pixels().chunks(3 * photo.width() as usize).collect();
    let rows = &rows;
    let row = |y: usize| {
        let copies = (0..).flat_map(move |column| rows[(y + column * rows.len() / 3) % rows.len()]);
        copies.skip(3 * left).take(3 * width)
    };
    let pixels = (top..top + height).flat_map(row).copied().collect();
    Ok(BenchImage {
        image: Image::new(width as u32, height as u32, PixelType::RGB8, pixels)?,
        png: None,
    })
}
