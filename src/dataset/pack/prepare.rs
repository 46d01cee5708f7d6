//! Decides what a file becomes in a shard: a verified L3 image, or else its own bytes.

use crate::convert::{self, Format};
use crate::dataset::images::{cpu_decoder, format_of, is_image, load_raster};
use crate::encoder::encode_raster;
use crate::error::{Error, ErrorKind, Result};
use crate::files;
use crate::image::{Raster, RasterSpec};
use crate::limits::Limits;
use crate::magic::{FileKind, is_l3};
use crate::memory::MemoryFile;
use crate::options::EncodeOptions;
use std::fs::File;
use std::io::{self, Cursor};
use std::path::Path;

/// A larger file is streamed into its shard, unless it is an image.
const MAX_BUFFERED_BYTES: u64 = 1 << 20;

/// A file that is ready to be added to a shard.
pub(super) struct PreparedFile {
    /// The member's content, or `None` if it is to be streamed from the file.
    pub bytes: Option<Vec<u8>>,
    pub length: u64,
    pub checksum: u32,
    /// The format that it had, if it was converted.
    pub format: Option<Format>,
    pub remark: Option<Remark>,
}

/// A reason for not converting an image that the user should be told.
pub(super) enum Remark {
    /// It loads, but converting it would lose something. The text says what.
    WouldLose(String),
    /// It seems valid, but this version cannot read it.
    Unreadable(Error),
    Damaged(Error),
}

impl From<Error> for Remark {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Corrupt => Self::Damaged(error),
            _ => Self::Unreadable(error),
        }
    }
}

impl PreparedFile {
    /// Reads a file, and converts it if it is an image in a sample. Only a sample's file has a `field`.
    pub fn of(
        path: &Path,
        field: Option<&str>,
        options: &EncodeOptions,
        limits: &Limits,
    ) -> Result<Self> {
        let file = File::open(path).map_err(Error::from_io)?;
        let length = file.metadata().map_err(Error::from_io)?.len();
        let is_image = field.is_some_and(|field| is_image(field, path));
        let (mut format, mut remark) = (None, None);
        if field.is_some() && !is_image {
            remark = foreign_image(path).map(Remark::Unreadable);
        }
        if !is_image && length > MAX_BUFFERED_BYTES {
            let mut input = files::Input::new(file).map_err(Error::from_io)?;
            let length = io::copy(&mut input, &mut io::sink()).map_err(Error::from_io)?;
            return Ok(Self { bytes: None, length, checksum: input.checksum(), format, remark });
        }
        let mut bytes = files::read(file).map_err(Error::from_io)?;
        if is_image {
            match converted(&bytes, options, limits) {
                Ok(Some((coded, from))) => (bytes, format) = (coded, Some(from)),
                Ok(None) => {}
                Err(Remark::Unreadable(error)) if is_no_fault_of_the_file(&error) => {
                    return Err(error);
                }
                Err(why) => remark = Some(why),
            }
        }
        Ok(Self {
            length: bytes.len() as u64,
            checksum: crc32fast::hash(&bytes),
            bytes: Some(bytes),
            format,
            remark,
        })
    }

    pub fn is_l3(&self) -> bool {
        self.bytes.as_ref().is_some_and(|bytes| FileKind::of(bytes) == Some(FileKind::Image))
    }
}

/// Such an error ends the job, where any other only keeps one file from being converted.
fn is_no_fault_of_the_file(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Stopped | ErrorKind::Gpu)
}

/// Gives the error for an image in an unsupported format, if both its name and its first bytes show one.
fn foreign_image(path: &Path) -> Option<Error> {
    let head = files::head(path);
    let extension = path.extension()?.to_string_lossy().to_uppercase();
    let is_named_as_image = image::ImageFormat::from_path(path).is_ok()
        || ["HEIC", "HEIF", "JP2", "JXL", "PSD"].contains(&&extension[..]);
    if !is_named_as_image || convert::foreign_format(&head).is_none() {
        return None;
    }
    Format::from_content(&head).err()
}

/// Converts an image to an L3 file, provided that `unpack` can give back all that `file` holds, and also
/// gives its original format. It gives `None` for an image that is already an L3 file, is lossy, or is a GIF.
fn converted(
    file: &[u8],
    options: &EncodeOptions,
    limits: &Limits,
) -> Result<Option<(Vec<u8>, Format)>, Remark> {
    if is_l3(file) {
        return Ok(cpu_decoder(limits)?.verify(file).map(|()| None)?);
    }
    // The digit after a Netpbm file's P tells its kind, whatever its name says.
    let format = match (format_of(file)?, file.get(1)) {
        (Format::Pnm, Some(b'1' | b'4')) => Format::Pbm,
        (Format::Pnm, Some(b'2' | b'5')) => Format::Pgm,
        (Format::Pnm, Some(b'3' | b'6')) => Format::Ppm,
        (Format::Pnm, _) => Format::Pam,
        (format, _) => format,
    };
    let (opened, lost_samples) = convert::survey(Cursor::new(file), limits)?;
    let (left_out, is_lossy) = (opened.left_out().to_vec(), opened.is_lossy());
    let raster = opened.into_raster()?;
    // The exact pixels of a lossy file take several times its size, and nothing writes a GIF.
    if is_lossy || format == Format::Gif {
        return Ok(None);
    }
    if let Some(error) = lost_samples {
        return Err(Remark::WouldLose(error.to_string()));
    }
    if !left_out.is_empty() {
        return Err(Remark::WouldLose(format!("converting it would lose {}", left_out.join(", "))));
    }
    let would_lose = |error: Error| Remark::WouldLose(error.to_string());
    if !round_trips(&raster, format, limits).map_err(would_lose)? {
        return Err(Remark::WouldLose(format!(
            "it could not be written back as the same {format}"
        )));
    }
    let coded = encode_raster(&mut raster.rows(), options).map_err(|error| {
        if is_no_fault_of_the_file(&error) { Remark::Unreadable(error) } else { would_lose(error) }
    })?;
    if load_raster(&coded, limits).map_err(would_lose)? != raster {
        return Err(Remark::WouldLose("its L3 file did not decode to the same image".into()));
    }
    Ok(Some((coded, format)))
}

/// Tells whether writing a raster in this format, as `unpack` does, and reading that file gives the same raster.
fn round_trips(raster: &Raster, format: Format, limits: &Limits) -> Result<bool> {
    let mut stand_in = None;
    let mut raster = raster;
    if format == Format::Png {
        // PNG holds any samples and is slow to write, so one pixel stands in for them.
        let spec = RasterSpec { width: 1, height: 1, ..raster.spec().clone() };
        let pixel = vec![0; spec.bytes_per_pixel()];
        raster = stand_in.insert(Raster::new(spec, pixel)?);
    }
    let mut written = MemoryFile::default();
    let notes = convert::write_rows(&mut raster.rows(), format, &mut written)?;
    let restored = convert::raster_to_load(&written.into_bytes()?, limits)?;
    // A writer may put the chunks in another order.
    let [before, after] = [raster, &restored].map(|raster| {
        let mut spec = raster.spec().clone();
        spec.metadata.png_chunks.sort();
        (spec, raster.samples())
    });
    Ok(notes.is_empty() && before == after)
}
