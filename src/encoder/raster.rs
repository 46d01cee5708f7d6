//! Writes a version 2 file, a strip at a time.

use super::image::{Sink, encode_whole};
use super::overviews::halve;
use crate::codec::payload::FLAG_SUBTRACT_GREEN;
use crate::codec::simd::Level;
use crate::container::{ENTRY_BYTES, Head, PartId, entry_for, rewrite_start};
use crate::error::{Error, Result};
use crate::image::digits::{for_size, load};
use crate::image::{Image, RasterSpec, RowPosition, RowSource, check_depth};
use crate::memory::{reserve, zeroed_bytes};
use crate::mode::Mode;
use crate::options::{Downsampling, EncodeOptions};
use rayon::prelude::*;

/// Encodes a source's rows as a raster with this `spec`, which may have more overviews than the source.
pub(super) fn encode(
    simd: Level,
    strip_bytes: u64,
    source: &mut dyn RowSource,
    spec: RasterSpec,
    options: &EncodeOptions,
    sink: &mut dyn Sink,
) -> Result<u64> {
    let head = Head::new(spec, options, strip_bytes)?;
    let front = zeroed_bytes(head.directory().end.try_into().unwrap_or(usize::MAX))?;
    sink.write_all(&front).map_err(Error::from_io)?;
    let downsampling = match options.overviews {
        Some(downsampling) if !head.spec.metadata.is_indexed() => downsampling,
        _ => Downsampling::Nearest,
    };
    // No part may subtract green unless the raster's header says so, and that of two bands does not.
    let options = &options.clone().color_transform(head.coding.flags & FLAG_SUBTRACT_GREEN != 0);
    let mut writer = RasterWriter {
        simd,
        options,
        downsampling,
        given_levels: 1 + source.spec().overviews.len() as u32,
        waiting: vec![Vec::new(); head.levels() as usize],
        written: front.len() as u64,
        front,
        head: &head,
        sink,
    };
    let mut samples = Vec::new();
    for level in 0..writer.given_levels {
        for page in 0..head.spec.pages {
            for strip in 0..head.strips(level) {
                let rows = head.rows_of(level, strip);
                let bytes = head.spec.row_bytes(level) * rows.len() as u64;
                if (samples.len() as u64) < bytes {
                    samples = zeroed_bytes(bytes.try_into().unwrap_or(usize::MAX))?;
                }
                let samples = &mut samples[..bytes as usize];
                source.read_rows(RowPosition::new(level, page, rows.start), samples)?;
                check_depth(head.spec.depth, samples)?;
                writer.write_strip(PartId { level, page, strip, ..PartId::default() }, samples)?;
            }
        }
    }
    let RasterWriter { mut front, written, mut sink, .. } = writer;
    let head_bytes = head.bytes as usize;
    front[..head_bytes].copy_from_slice(&Head { coded_bytes: written, ..head }.to_bytes());
    rewrite_start(&mut sink, written, &front).map_err(Error::from_io)?;
    Ok(written)
}

struct RasterWriter<'a, 'sink> {
    simd: Level,
    options: &'a EncodeOptions,
    downsampling: Downsampling,
    head: &'a Head,
    /// The source has this many levels. The others are made here.
    given_levels: u32,
    /// For each level that is made here, these are the rows that do not fill a strip yet.
    waiting: Vec<Vec<u8>>,
    /// This holds room for the head, and then the directory.
    front: Vec<u8>,
    sink: &'sink mut dyn Sink,
    /// The sink has taken this many bytes.
    written: u64,
}

impl RasterWriter<'_, '_> {
    /// Writes the parts of the strip that `first` lies in, and any strips of overviews that it completes.
    fn write_strip(&mut self, first: PartId, samples: &[u8]) -> Result<()> {
        let (head, simd, options) = (self.head, self.simd, self.options);
        let parts: Vec<_> = head.parts_beside(first, 0..head.groups()).collect();
        let files: Vec<_> =
            parts.par_iter().map(|&part| encode_part(simd, options, head, part, samples)).collect();
        for (part, file) in parts.into_iter().zip(files) {
            let (file, number) = (file?, head.number_of(part));
            self.sink.write_all(&file).map_err(Error::from_io)?;
            let entry = entry_for(number, self.written..self.written + file.len() as u64);
            let entry_at = head.bytes as usize + number as usize * ENTRY_BYTES;
            self.front[entry_at..][..ENTRY_BYTES].copy_from_slice(&entry);
            self.written += file.len() as u64;
        }

        let level = first.level + 1;
        if level < self.given_levels || level == head.levels() {
            return Ok(());
        }
        // Two strips make one of the next level. An odd last row makes nothing, unless it is the only one.
        let next = PartId { level, strip: first.strip / 2, ..first };
        let wanted = head.rows_of(level, next.strip).len();
        let bytes = wanted * head.spec.row_bytes(level) as usize;
        let rows = head.rows_of(first.level, first.strip).len();
        if rows == 1 && first.strip > 0 {
            return Ok(());
        }
        let mut waiting = std::mem::take(&mut self.waiting[level as usize]);
        let filled = waiting.len();
        reserve(&mut waiting, bytes - filled)?;
        waiting.resize(filled + (rows / 2).max(1) * head.spec.row_bytes(level) as usize, 0);
        halve(&head.spec, first.level, self.downsampling, samples, &mut waiting[filled..]);
        if waiting.len() == bytes {
            self.write_strip(next, &waiting)?;
            waiting.clear();
        }
        self.waiting[level as usize] = waiting;
        Ok(())
    }
}

/// Encodes one part from the samples of its strip.
fn encode_part(
    simd: Level,
    options: &EncodeOptions,
    head: &Head,
    part: PartId,
    samples: &[u8],
) -> Result<Vec<u8>> {
    let spec = &head.spec;
    let encode = |bands: &[u32], options: &EncodeOptions| {
        let header = head.part_header(part, bands.len() as u32)?;
        let mut digits = Vec::new();
        if spec.pixel_type().is_none() {
            digits = zeroed_bytes(header.image_bytes())?;
            let rows = samples.par_chunks(spec.row_bytes(part.level) as usize);
            let cut = for_size!(spec.element.bytes(), cut_digits);
            let rows = rows.zip(digits.par_chunks_mut(header.row_bytes()));
            rows.for_each(|(samples, digits)| cut(spec, bands, part.digit, samples, digits));
        }
        let pixels = if digits.is_empty() { samples } else { &digits };
        encode_whole(
            simd,
            &Image::borrowed(header.width, header.height, header.pixel_type, pixels)?,
            options,
        )
    };
    let bands: Vec<_> = head.bands_of(part.group).collect();
    let file = encode(&bands, options)?;
    // The codecs subtract the second channel from the first only where there are three. A copy of the second
    // costs almost nothing once that is subtracted from it, so two bands that are alike shrink with such a third.
    if let [first, second] = bands[..]
        && spec.pixel_type().is_none()
    {
        // The third channel takes time to decode, so it has to save a sixteenth. A network needs none, but its file
        // must still be no larger than what `dense` makes.
        let (options, least_saving) = match options.mode {
            Mode::Learned => (&EncodeOptions::default().mode(Mode::Dense), 0),
            _ => (options, file.len() / 16),
        };
        let with_copy = encode(&[first, second, second], options)?;
        if with_copy.len() < file.len() - least_saving {
            return Ok(with_copy);
        }
    }
    Ok(file)
}

/// Takes one digit of some bands from a row of samples that have `N` bytes each.
fn cut_digits<const N: usize>(
    spec: &RasterSpec,
    bands: &[u32],
    digit: u32,
    samples: &[u8],
    digits: &mut [u8],
) {
    let (ordered, size) = (spec.element.ordered(), N.min(2));
    for (channel, &band) in bands.iter().enumerate() {
        let pixels = samples.as_chunks::<N>().0.chunks_exact(spec.bands as usize);
        for (pixel, digits) in pixels.zip(digits.chunks_exact_mut(bands.len() * size)) {
            let value = ordered(load(&pixel[band as usize])) >> (16 * digit);
            digits[channel * size..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
        }
    }
}
