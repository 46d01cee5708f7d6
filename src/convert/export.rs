//! Writes a raster in any format, and names what that format cannot hold.

use super::format::{Format, Written};
use super::open::guarded;
use super::shown::{color_type, widen};
use super::{bmp, exr, generic, npy, pfm, png, pnm, tiff};
use crate::error::{Error, Result};
use crate::image::{
    BorrowedRows, Element, Image, Metadata, PixelType, RasterSpec, RowPosition, RowSource,
};
use crate::memory::{self, MemoryFile};
use image::ImageEncoder;
use image::codecs::{bmp::BmpEncoder, qoi::QoiEncoder, webp::WebPEncoder};
use std::collections::BTreeSet;
use std::io::{BufWriter, Seek, Write};

/// The pixel types that a format stores as colours, narrowest first.
fn pixel_types(format: Format) -> Vec<PixelType> {
    use PixelType as P;
    let low_gray = |depth| P::new(1, depth).expect("a valid depth");
    let gray = vec![low_gray(1), low_gray(2), low_gray(4), P::GRAY8, P::GRAY16];
    match format {
        Format::Tiff => vec![P::GRAY8, P::RGB8, P::RGBA8, P::GRAY16, P::RGB16, P::RGBA16],
        Format::Bmp => vec![P::GRAY8, P::RGB8, P::RGBA8],
        Format::WebP | Format::Qoi => vec![P::RGB8, P::RGBA8],
        Format::Pbm => vec![low_gray(1)],
        Format::Pgm => gray,
        Format::Ppm => vec![P::RGB8, P::RGB16],
        Format::Pam | Format::Pnm | Format::Png => {
            let others = [P::GRAY_ALPHA8, P::RGB8, P::RGBA8, P::GRAY_ALPHA16, P::RGB16, P::RGBA16];
            [gray, others.to_vec()].concat()
        }
        Format::Jpeg | Format::Gif | Format::Exr | Format::Pfm | Format::Npy => vec![],
    }
}

fn has_alpha(pixel: PixelType) -> bool {
    pixel.channels().is_multiple_of(2)
}

/// Writes an image. Fails if the format cannot hold its colours exactly.
///
/// A TIFF gets gray, RGB or RGBA of 8 or 16 bits, unless the image has [tags](Metadata::tiff_tags) of one.
/// [`write_rows`] keeps palettes and other depths there too.
pub fn write(image: &Image, format: Format) -> Result<Written> {
    let spec = RasterSpec::of_image(image);
    let (row_bytes, is_plain) = (spec.row_bytes(0) as usize, spec.metadata.tiff_tags.is_empty());
    let mut rows = BorrowedRows::new(spec, image.pixels(), row_bytes)?;
    let mut file = MemoryFile::default();
    let notes = export(&mut rows, format, is_plain, &mut file);
    Ok(Written { bytes: file.into_bytes()?, notes: notes? })
}

/// Writes a raster to an empty `file`, and gives a line for each thing that the format could not hold as it was.
/// Fails if the format cannot hold the samples of all pages exactly.
///
/// It reads each row once, in order. WebP, BMP and QOI hold all rows in memory, and the others only a few.
pub fn write_rows(
    source: &mut dyn RowSource,
    format: Format,
    file: impl Write + Seek,
) -> Result<Vec<String>> {
    source.spec().check()?;
    let mut file = BufWriter::new(file);
    let notes = export(source, format, false, &mut file)?;
    file.flush().map_err(Error::from_io)?;
    Ok(notes)
}

/// Gives PNG if it holds a raster's samples, else OpenEXR for one that came from there, and else TIFF. Not part of
/// the public API.
#[doc(hidden)]
pub fn usual_format(spec: &RasterSpec) -> Format {
    match choose_type(spec, Format::Png, false) {
        Ok(_) => Format::Png,
        Err(_) if !spec.metadata.exr_attributes.is_empty() => Format::Exr,
        Err(_) => Format::Tiff,
    }
}

/// Lets the writers be compiled once for all kinds of file.
pub(super) trait WriteSeek: Write + Seek {}

impl<T: Write + Seek> WriteSeek for T {}

/// Gives the type that the pixels must be widened to, if any. Fails if the format cannot hold them.
fn choose_type(
    spec: &RasterSpec,
    format: Format,
    is_plain_tiff: bool,
) -> Result<Option<PixelType>> {
    let RasterSpec { bands, element, pages, ref metadata, .. } = *spec;
    let refuse = |what: &str, advice: &str| {
        Error::unsupported(format!("{format} cannot hold {what}; {advice}"))
    };
    if format == Format::Gif {
        return Err(Error::unsupported("GIF is only read; PNG and TIFF keep a palette too"));
    }
    if element == Element::BF16 {
        return Err(refuse("bfloat16 samples", "decode them in Rust or Python"));
    }
    if pages > 1 && !matches!(format, Format::Tiff | Format::Npy | Format::Exr) {
        return Err(refuse(&format!("{pages} pages"), "use TIFF or .npy, or choose one page"));
    }
    let holds_samples = match format {
        Format::Tiff => !is_plain_tiff && metadata.palette_alpha.is_none(),
        Format::Npy => true,
        // Doubles come of a file that mixes floats and integers, and go back to the types of its channels.
        Format::Exr if element == Element::F64 => {
            metadata.exr_attributes.iter().any(|found| found.name == b"channels")
        }
        Format::Exr => matches!(element, Element::F16 | Element::F32 | Element::U32),
        Format::Pfm => element == Element::F32 && matches!(bands, 1 | 3),
        _ => false,
    };
    if holds_samples {
        return Ok(None);
    }
    let Some(source) = spec.pixel_type() else {
        let what = format!("{bands} band{} of {element}", if bands == 1 { "" } else { "s" });
        return Err(refuse(&what, "use TIFF or .npy"));
    };
    if let Some(colors) = tiff::foreign_colors(spec) {
        return Err(refuse(colors, "use TIFF or .npy"));
    }
    if format == Format::Png {
        return Ok(None);
    }
    let is_color = source.channels() >= 3 || metadata.palette.is_some();
    let needs_alpha = has_alpha(source) || metadata.palette_alpha.is_some();
    let holds_image = |target: &PixelType| {
        target.depth() >= source.depth()
            && target.bytes_per_sample() == source.bytes_per_sample()
            && (target.channels() >= 3 || !is_color)
            && (has_alpha(*target) || !needs_alpha)
    };
    let target = pixel_types(format).into_iter().find(holds_image);
    let advice = if pages > 1 { "use .npy, or choose one page" } else { "use PNG" };
    let target =
        target.ok_or_else(|| refuse(&format!("{} pixels exactly", pixel_name(spec)), advice))?;
    Ok((target != source).then_some(target))
}

fn pixel_name(spec: &RasterSpec) -> String {
    let pixel = spec.pixel_type().filter(|_| spec.metadata.palette.is_none());
    pixel.map_or("palette".into(), |pixel| pixel.to_string())
}

fn export(
    source: &mut dyn RowSource,
    format: Format,
    is_plain_tiff: bool,
    mut file: &mut dyn WriteSeek,
) -> Result<Vec<String>> {
    let (mut notes, mut widened) = (Vec::new(), None);
    let source: &mut dyn RowSource = match choose_type(source.spec(), format, is_plain_tiff)? {
        Some(target) => {
            let name = pixel_name(source.spec());
            notes.push(format!("the {name} pixels are written to {format} as {target}"));
            widened.insert(Widened::new(source, target))
        }
        None => source,
    };
    // The writers take out what they store.
    let left = &mut source.spec().metadata.clone();
    let mut holds_overviews = format == Format::Tiff;
    guarded(format, || match format {
        Format::Png => png::write(source, file, left).map(|more| notes.extend(more)),
        Format::Tiff => tiff::write(source, file, left),
        Format::Exr => {
            exr::write(source, file, left).map(|has_levels| holds_overviews = has_levels)
        }
        Format::Npy => npy::write(source, file, left),
        Format::Pfm => pfm::write(source, &mut file, left),
        Format::WebP | Format::Bmp | Format::Qoi => {
            file.write_all(&encode_as(format, source, left)?).map_err(Error::from_io)
        }
        _ => pnm::write(source, format, file, left),
    })?;
    if !holds_overviews && !source.spec().overviews.is_empty() {
        notes.push(format!("the overviews are not written to {format}; TIFF keeps them"));
    }
    let suits_png = choose_type(source.spec(), Format::Png, is_plain_tiff).is_ok();
    notes.extend(notes_on(std::mem::take(left), format, suits_png));
    Ok(notes)
}

/// Names the metadata that a writer has left.
fn notes_on(mut left: Metadata, format: Format, suits_png: bool) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(maximum) = left.max_sample.take() {
        notes.push(format!("the samples are written unscaled, and {format} does not record their maximum of {maximum}"));
    }
    // These go where the overviews go.
    left.tiff_overview_tags.clear();
    let tags: BTreeSet<String> = left
        .tiff_tags
        .drain(..)
        .filter(|tag| !tiff::says_nothing(tag))
        .map(|tag| tag.meaning())
        .collect();
    if !tags.is_empty() {
        let advice = if format == Format::Tiff { "" } else { "; TIFF keeps the tags of a TIFF" };
        notes.push(format!(
            "{format} is written without {}{advice}",
            Vec::from_iter(tags).join(", ")
        ));
    }
    if !std::mem::take(&mut left.exr_attributes).is_empty() {
        notes.push(format!(
            "the channel names and attributes of OpenEXR are not written to {format}"
        ));
    }
    if left.palette.take().is_some() {
        notes.push(format!("the palette's indices are written to {format}, without their colours"));
    }
    if (Metadata { palette_alpha: None, tiff_is_big_endian: false, ..left }) != Metadata::default()
    {
        let advice = if suits_png { "; PNG keeps all of it" } else { "" };
        notes.push(format!("some metadata, such as text, EXIF or a colour profile, is not written to {format}{advice}"));
    }
    notes
}

/// The colours of a source's pixels, in a wider type.
struct Widened<'a> {
    source: &'a mut dyn RowSource,
    spec: RasterSpec,
}

impl<'a> Widened<'a> {
    fn new(source: &'a mut dyn RowSource, target: PixelType) -> Self {
        let mut spec = RasterSpec {
            bands: target.channels().into(),
            depth: target.depth(),
            ..source.spec().clone()
        };
        if spec.metadata.palette.take().is_some() {
            (spec.metadata.palette_alpha, spec.metadata.max_sample) = (None, None);
        }
        Self { source, spec }
    }
}

impl RowSource for Widened<'_> {
    fn spec(&self) -> &RasterSpec {
        &self.spec
    }

    fn read_rows(&mut self, first: RowPosition, samples: &mut [u8]) -> Result<()> {
        let rows = read_image(self.source, first, first.count_rows(&self.spec, samples.len())?)?;
        let Metadata { palette, palette_alpha, transparent_color, .. } =
            &self.source.spec().metadata;
        let rows = rows.with_metadata(Metadata {
            palette: palette.clone(),
            palette_alpha: palette_alpha.clone(),
            transparent_color: transparent_color.clone(),
            ..Metadata::default()
        })?;
        samples.copy_from_slice(
            widen(&rows, self.spec.pixel_type().expect("it was made of one"))?.pixels(),
        );
        Ok(())
    }
}

/// Reads rows whose pixels have a type, without their metadata.
fn read_image(source: &mut dyn RowSource, first: RowPosition, count: u32) -> Result<Image> {
    let spec = source.spec();
    let (width, pixel) =
        (spec.size_of(first.level).0, spec.pixel_type().expect("the type was chosen"));
    let bytes = spec.row_bytes(first.level) * u64::from(count);
    let mut pixels = memory::zeroed_bytes(bytes.try_into().unwrap_or(usize::MAX))?;
    source.read_rows(first, &mut pixels)?;
    Image::new(width, count, pixel, pixels)
}

/// Writes one of the formats that the `image` crate encodes.
fn encode_as(format: Format, source: &mut dyn RowSource, left: &mut Metadata) -> Result<Vec<u8>> {
    let height = source.spec().height;
    let image = &read_image(source, RowPosition::default(), height)?;
    let mut file = MemoryFile::default();
    // These two encoders build all of their output in memory, and WebP's copies the pixels too.
    let pixels = image.pixels().len() / image.pixel_type().bytes_per_pixel();
    match format {
        Format::WebP => memory::check_available(pixels.saturating_mul(12))?,
        Format::Qoi => memory::check_available(pixels.saturating_mul(5))?,
        _ => {}
    }
    match format {
        Format::WebP => encode(WebPEncoder::new_lossless(&mut file), image, left)?,
        Format::Bmp => encode(BmpEncoder::new(&mut file), image, left)?,
        _ => encode(QoiEncoder::new(&mut file), image, left)?,
    }
    let mut bytes = file.into_bytes()?;
    if format == Format::Bmp {
        bmp::write_resolution(&mut bytes, left);
    }
    Ok(bytes)
}

fn encode(mut encoder: impl ImageEncoder, image: &Image, left: &mut Metadata) -> Result<()> {
    left.icc_profile.take_if(|profile| encoder.set_icc_profile(profile.clone()).is_ok());
    left.exif.take_if(|exif| encoder.set_exif_metadata(exif.clone()).is_ok());
    let color = color_type(image.pixel_type()).into();
    encoder
        .write_image(image.pixels(), image.width(), image.height(), color)
        .map_err(generic::error)
}
