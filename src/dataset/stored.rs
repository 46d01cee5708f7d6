//! What a file becomes in a shard: a verified L3 image, or else its own bytes.

use super::io_error;
use crate::convert::{self, Format};
use crate::error::{Error, ErrorKind, Result};
use crate::image::Image;
use crate::limits::Limits;
use crate::magic::FileKind;
use crate::{Backend, Decoder, EncodeOptions, files};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

/// A larger file that is no image is streamed.
const LARGEST_HELD: u64 = 1 << 20;

pub(super) struct Stored {
    /// Nothing if they are to be copied from the file.
    pub bytes: Option<Vec<u8>>,
    pub length: u64,
    pub checksum: u32,
    /// The format that it had, if it was converted.
    pub format: Option<Format>,
    pub remark: Option<Remark>,
}

/// Why an image is kept as its bytes, where its owner should hear of it.
pub(super) enum Remark {
    /// It loads, but converting it would lose something. The text says what.
    WouldLose(String),
    /// It is sound as far as can be told, but this version cannot read it.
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

/// A stream, with the checksum of what has passed through.
pub(super) struct Summed<T>(pub T, pub crc32fast::Hasher);

impl<R: Read> Read for Summed<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.read(bytes).inspect(|&count| self.1.update(&bytes[..count]))
    }
}

/// Copies all of `input`, and gives its length and checksum.
pub(super) fn copy_summed(input: impl Read, output: &mut impl Write) -> io::Result<(u64, u32)> {
    let mut input = Summed(input, Default::default());
    Ok((io::copy(&mut input, output)?, input.1.finalize()))
}

impl Stored {
    /// Only an image in a sample is converted.
    pub fn of(
        path: &Path,
        is_in_sample: bool,
        options: &EncodeOptions,
        limits: &Limits,
    ) -> Result<Self> {
        let file = File::open(path).map_err(io_error)?;
        let length = file.metadata().map_err(io_error)?.len();
        let is_image = is_in_sample && files::is_image(path);
        let (mut format, mut remark) = (None, None);
        if is_in_sample && !is_image {
            remark = foreign_image(path).map(Remark::Unreadable);
        }
        if !is_image && length > LARGEST_HELD {
            let mut input = files::Input::new(file).map_err(io_error)?;
            let length = io::copy(&mut input, &mut io::sink()).map_err(io_error)?;
            return Ok(Self { bytes: None, length, checksum: input.checksum(), format, remark });
        }
        let mut bytes = files::read(file).map_err(io_error)?;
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
        self.bytes.as_ref().is_some_and(|bytes| bytes.starts_with(&FileKind::Image.magic()))
    }
}

/// The refusal of a file that is named as an image, and starts as one, in a format that is not read.
fn foreign_image(path: &Path) -> Option<Error> {
    let (head, extension) = (files::head(path), path.extension()?.to_string_lossy().to_uppercase());
    let is_named_so = image::ImageFormat::from_path(path).is_ok()
        || ["HEIC", "HEIF", "JP2", "JXL", "PSD"].contains(&&extension[..]);
    convert::foreign_format(&head).filter(|_| is_named_so)?;
    Format::from_content(&head).err()
}

/// The format of a file that should be an image. One that starts as no image at all is damaged.
fn format_of(file: &[u8]) -> Result<Format> {
    Format::from_content(file).map_err(|error| match convert::foreign_format(file) {
        Some(_) => error,
        None => Error::corrupt(error),
    })
}

/// Decodes a file that should be an image, in any format, as a loader takes it.
pub(super) fn load_image(file: &[u8], limits: &Limits) -> Result<Image> {
    if crate::is_l3(file) {
        return Decoder::new(Backend::Cpu)?.with_limits(*limits).decode(file);
    }
    format_of(file).and_then(|_| convert::read_to_load(file, limits))
}

/// Gives an image as an L3 file, with its format, if `unpack` will give back all that `file` holds. Gives
/// nothing for an image that is better left alone.
fn converted(
    file: &[u8],
    options: &EncodeOptions,
    limits: &Limits,
) -> Result<Option<(Vec<u8>, Format)>, Remark> {
    if crate::is_l3(file) {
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
    if !comes_back(&image, format, limits).map_err(would_lose)? {
        return Err(Remark::WouldLose(format!(
            "it could not be written back as the same {format}"
        )));
    }
    let coded = crate::encode(&image, options).map_err(would_lose)?;
    if load_image(&coded, limits).map_err(would_lose)? != image {
        return Err(Remark::WouldLose("its L3 file did not decode to the same image".into()));
    }
    Ok(Some((coded, format)))
}

/// Tells whether writing an image in this format, as `unpack` does, and reading that file gives the same image.
fn comes_back(image: &Image, format: Format, limits: &Limits) -> Result<bool> {
    let (pixel, mut stand_in, mut image) = (image.pixel_type(), None, image);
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
