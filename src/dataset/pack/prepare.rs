//! Decides what a file becomes in a shard: a verified L3 image, or else its own bytes.

use crate::convert::{self, Format};
use crate::dataset::images::{format_of, load_image};
use crate::encoder::encode;
use crate::error::{Error, ErrorKind, Result};
use crate::files;
use crate::image::Image;
use crate::limits::Limits;
use crate::magic::{FileKind, is_l3};
use crate::options::EncodeOptions;
use std::fs::File;
use std::io;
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
    /// Reads a file, and converts it if it is an image in a sample.
    pub fn of(
        path: &Path,
        is_in_sample: bool,
        options: &EncodeOptions,
        limits: &Limits,
    ) -> Result<Self> {
        let file = File::open(path).map_err(Error::from_io)?;
        let length = file.metadata().map_err(Error::from_io)?.len();
        let is_image = is_in_sample && files::is_image(path);
        let (mut format, mut remark) = (None, None);
        if is_in_sample && !is_image {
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
/// gives its original format. It gives `None` for an image that is already an L3 file, or is lossy.
fn converted(
    file: &[u8],
    options: &EncodeOptions,
    limits: &Limits,
) -> Result<Option<(Vec<u8>, Format)>, Remark> {
    if is_l3(file) {
        return Ok(load_image(file, limits).map(|_| None)?);
    }
    // The digit after a Netpbm file's P tells its kind, whatever its name says.
    let format = match (format_of(file)?, file.get(1)) {
        (Format::Pnm, Some(b'1' | b'4')) => Format::Pbm,
        (Format::Pnm, Some(b'2' | b'5')) => Format::Pgm,
        (Format::Pnm, Some(b'3' | b'6')) => Format::Ppm,
        (Format::Pnm, _) => Format::Pam,
        (format, _) => format,
    };
    let (convert::Imported { image, left_out, is_lossy }, lost_samples) =
        convert::survey(file, limits)?;
    // The exact pixels of a lossy file take several times its size.
    if is_lossy {
        return Ok(None);
    }
    if let Some(error) = lost_samples {
        return Err(Remark::WouldLose(error.to_string()));
    }
    if !left_out.is_empty() {
        return Err(Remark::WouldLose(format!("converting it would lose {}", left_out.join(", "))));
    }
    let would_lose = |error: Error| Remark::WouldLose(error.to_string());
    if !round_trips(&image, format, limits).map_err(would_lose)? {
        return Err(Remark::WouldLose(format!(
            "it could not be written back as the same {format}"
        )));
    }
    let coded = encode(&image, options).map_err(would_lose)?;
    if load_image(&coded, limits).map_err(would_lose)? != image {
        return Err(Remark::WouldLose("its L3 file did not decode to the same image".into()));
    }
    Ok(Some((coded, format)))
}

/// Tells whether writing an image in this format, as `unpack` does, and reading that file gives the same image.
fn round_trips(image: &Image, format: Format, limits: &Limits) -> Result<bool> {
    let pixel = image.pixel_type();
    let mut stand_in = None;
    let mut image = image;
    if format == Format::Png {
        // PNG holds any samples and is slow to write, so one pixel stands in for them.
        let one_pixel = Image::new(1, 1, pixel, vec![0; pixel.bytes_per_pixel()])?;
        image = stand_in.insert(one_pixel.with_metadata(image.metadata().clone())?);
    }
    let written = convert::write(image, format)?;
    let restored = convert::read(&written.bytes, limits)?;
    // A writer may put the chunks in another order.
    let [before, after] = [image, &restored].map(|image| {
        let mut metadata = image.metadata().clone();
        metadata.png_chunks.sort();
        (image.width(), image.height(), image.pixel_type(), image.pixels(), metadata)
    });
    Ok(written.notes.is_empty() && before == after)
}
