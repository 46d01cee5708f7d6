//! What a file becomes in a shard: a verified L3 image, or else its own bytes.

use super::{io_error, read_span};
use crate::convert::{self, Format};
use crate::format::{Error, ErrorKind, Limits, MAGIC, Result};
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
    /// Why an image is kept as it is. If the kind is `Corrupt`, nothing will decode it.
    pub remark: Option<Error>,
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
        let mut file = File::open(path).map_err(io_error)?;
        let length = file.metadata().map_err(io_error)?.len();
        let is_image = is_in_sample && files::is_image(path);
        if !is_image && length > LARGEST_HELD {
            let (length, checksum) = copy_summed(file, &mut io::sink()).map_err(io_error)?;
            return Ok(Self { bytes: None, length, checksum, format: None, remark: None });
        }
        let mut bytes = Vec::new();
        read_span(&mut file, 0, length, &mut bytes)?;
        let (mut format, mut remark) = (None, None);
        match is_image.then(|| converted(path, &bytes, options, limits)) {
            Some(Ok(Some((coded, from)))) => (bytes, format) = (coded, Some(from)),
            Some(Err(error)) => remark = Some(error),
            Some(Ok(None)) | None => {}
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
        self.bytes.as_ref().is_some_and(|bytes| bytes.starts_with(&MAGIC))
    }
}

/// An image as an L3 file, and its format. Nothing for a sound image that is better left alone.
fn converted(
    path: &Path,
    file: &[u8],
    options: &EncodeOptions,
    limits: &Limits,
) -> Result<Option<(Vec<u8>, Format)>> {
    let decoder = Decoder::new(Backend::Cpu)?.with_limits(*limits);
    if crate::is_l3(file) {
        return decoder.decode(file).map(|_| None);
    }
    let format = Format::from_content(file).map_err(|error| match image::guess_format(file) {
        Ok(_) => error,
        Err(_) => Error::corrupt(error),
    })?;
    let image = convert::read(file, limits)?;
    // The exact pixels of a lossy file take several times its size.
    if format == Format::Jpeg || (format == Format::WebP && !file[12..].starts_with(b"VP8L")) {
        return Ok(None);
    }
    let format = match (format, Format::from_path(path)) {
        (Format::Pnm, Some(named @ (Format::Pbm | Format::Pgm | Format::Ppm | Format::Pam))) => {
            named
        }
        _ => format,
    };
    if format != Format::Png {
        let restored = convert::write(&image, format)
            .and_then(|written| convert::read(&written.bytes, limits));
        if restored.as_ref() != Ok(&image) {
            return Err(Error::unsupported(format!(
                "it could not be written back as the same {format}"
            )));
        }
    }
    let coded = crate::encode(&image, options)?;
    if decoder.decode(&coded).as_ref() != Ok(&image) {
        return Err(Error::new(ErrorKind::Corrupt, "its L3 file did not decode to the same image"));
    }
    Ok(Some((coded, format)))
}
