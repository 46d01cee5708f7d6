//! Measures other lossless codecs, so that they are compared in the same run.

use super::images::{BenchImage, ImageBench};
use super::measurement::Measurement;
use anyhow::Result;
use image::ImageDecoder;
use image::codecs::webp::WebPDecoder;
use l3_codec::convert::{self, Format};
use l3_codec::instrument::{png_encoder, png_row};
use l3_codec::{Image, PixelType};
use rayon::prelude::*;
use std::io::Cursor;

/// A codec to compare with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    /// The `png` crate at its default setting.
    Png,
    /// The `png` crate at its fastest setting that compresses.
    FastestPng,
    /// Lossless WebP by the `image` crate, whose encoder is faster than libwebp's and less thorough.
    WebP,
    /// The `qoi` crate.
    Qoi,
}

impl Peer {
    pub const ALL: [Self; 4] = [Self::Png, Self::FastestPng, Self::WebP, Self::Qoi];

    pub fn name(self) -> &'static str {
        match self {
            Self::Png => "png",
            Self::FastestPng => "png-fastest",
            Self::WebP => "webp",
            Self::Qoi => "qoi",
        }
    }

    /// Tells whether the codec can store this image without converting its samples.
    pub fn holds(self, image: &Image) -> bool {
        let is_color = matches!(image.pixel_type(), PixelType::RGB8 | PixelType::RGBA8);
        let (width, height) = (u64::from(image.width()), u64::from(image.height()));
        match self {
            Self::Png | Self::FastestPng => true,
            Self::WebP => is_color && width.max(height) < 1 << 14,
            Self::Qoi => is_color && width * height <= 400_000_000,
        }
    }

    fn encode(self, image: &Image) -> Result<Vec<u8>> {
        let format = match self {
            Self::Png => return encode_png(image, Default::default()),
            Self::FastestPng => return encode_png(image, png::Compression::Fastest),
            Self::WebP => Format::WebP,
            Self::Qoi => Format::Qoi,
        };
        Ok(convert::write(image, format)?.bytes)
    }

    /// Decodes to the codec's own layout, so that no conversion counts against it.
    fn decode(self, file: &[u8], pixels: &mut [u8]) -> Result<()> {
        let file = Cursor::new(file);
        match self {
            Self::Png | Self::FastestPng => {
                png::Decoder::new(file).read_info()?.next_frame(pixels)?;
            }
            Self::WebP => WebPDecoder::new(file)?.read_image(pixels)?,
            // Going through `image` would take the `qoi` crate's slower path for streams.
            Self::Qoi => drop(qoi::decode_to_buf(pixels, file.into_inner())?),
        }
        Ok(())
    }
}

/// Lays out all samples as PNG does.
fn packed_rows(image: &Image) -> std::borrow::Cow<'_, [u8]> {
    let rows = image.pixels().chunks(image.pixels().len() / image.height() as usize);
    match image.pixel_type().depth() {
        depth @ (8 | 16) => png_row(image.pixels(), depth),
        depth => rows.flat_map(|row| png_row(row, depth).into_owned()).collect(),
    }
}

fn encode_png(image: &Image, compression: png::Compression) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    let mut encoder = png_encoder(image, &mut file)?;
    encoder.set_compression(compression);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&packed_rows(image))?;
    writer.finish()?;
    Ok(file)
}

/// Compares a peer's output with the image in PNG's layout, which all peers share for RGB8 and RGBA8.
fn is_same(decoded: &[u8], image: &Image) -> bool {
    // Below 8 bits, a file may hold anything in the unused bits that end a row.
    let expected = packed_rows(image);
    let row_bytes = expected.len() / image.height() as usize;
    let used_bits = image.width() * u32::from(image.pixel_type().depth()) % 8;
    let last_mask = if used_bits == 0 { 0xff } else { !(0xff >> used_bits) };
    decoded.chunks(row_bytes).zip(expected.chunks(row_bytes)).all(|(row, expected)| {
        let last = row_bytes - 1;
        row[..last] == expected[..last] && row[last] & last_mask == expected[last]
    })
}

impl ImageBench<'_> {
    /// Measures a peer's decoder, or returns `None` if the peer cannot hold these images.
    pub fn peer_decode(&self, peer: Peer) -> Result<Option<Measurement>> {
        if !self.images.iter().all(|input| peer.holds(&input.image)) {
            return Ok(None);
        }
        let file_of = |input: &BenchImage| match &input.png {
            Some(original) if peer == Peer::Png => Ok(original.clone()),
            _ => peer.encode(&input.image),
        };
        let files: Vec<_> = self.images.par_iter().map(file_of).collect::<Result<_>>()?;
        let timing =
            self.decode_on_threads(|index, pixels| peer.decode(&files[index], pixels), is_same)?;
        Ok(Some(self.measurement(peer.name(), "decode", &files, timing)))
    }

    /// Measures a peer's encoder, or returns `None` if the peer cannot hold these images.
    pub fn peer_encode(&self, peer: Peer) -> Result<Option<Measurement>> {
        if !self.images.iter().all(|input| peer.holds(&input.image)) {
            return Ok(None);
        }
        let encode = |index: usize| peer.encode(&self.images[index].image);
        let files: Vec<_> =
            (0..self.images.len()).into_par_iter().map(encode).collect::<Result<_>>()?;
        let timing = self.on_threads(encode, |index, file| {
            let image = &self.images[index].image;
            let mut pixels = vec![0; image.pixels().len()];
            peer.decode(&file, &mut pixels).map(|()| is_same(&pixels, image))
        })?;
        Ok(Some(self.measurement(peer.name(), "encode", &files, timing)))
    }
}
