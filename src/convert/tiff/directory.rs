//! Reads single tags of a TIFF's directory, and translates the `tiff` crate's errors.

use crate::convert::inventory::ClaimingReader;
use crate::error::{Error, Result};
use tiff::tags::Tag;
use tiff::{TiffError, TiffFormatError, TiffUnsupportedError};

pub(super) type Decoder<'a> = tiff::decoder::Decoder<ClaimingReader<'a>>;

pub(super) const WHITE_IS_ZERO: u64 = 0;
pub(super) const UNCOMPRESSED: u64 = 1;
pub(super) const JPEG: u64 = 7;

/// A file is damaged only if its own structure shows it. TIFF has many valid layouts that the crate does
/// not know, and it reports those as inconsistent.
pub(super) fn error(error: TiffError) -> Error {
    use TiffFormatError as Cause;
    match error {
        TiffError::IoError(cause) if cause.kind() == std::io::ErrorKind::UnexpectedEof => {
            Error::corrupt("the TIFF is truncated")
        }
        TiffError::IoError(_)
        | TiffError::FormatError(
            Cause::TiffSignatureNotFound
            | Cause::TiffSignatureInvalid
            | Cause::ImageFileDirectoryNotFound
            | Cause::RequiredTagNotFound(_)
            | Cause::CycleInOffsets
            | Cause::CompressedDataCorrupt(_),
        ) => Error::corrupt(format!("damaged TIFF: {error}")),
        TiffError::LimitsExceeded | TiffError::IntSizeError => {
            Error::too_large("a part of the TIFF exceeds the limits")
        }
        TiffError::UnsupportedError(TiffUnsupportedError::UnknownInterpretation) => {
            not_supported("a colour model such as a camera's Bayer pattern")
        }
        TiffError::FormatError(Cause::InconsistentSizesEncountered) => {
            not_supported("strips or tiles that do not make up one plane, as in a volume,")
        }
        _ => Error::unsupported(format!("this kind of TIFF is not supported: {error}")),
    }
}

pub(super) fn not_supported(what: impl std::fmt::Display) -> Error {
    Error::unsupported(format!("TIFFs with {what} are not supported"))
}

pub(super) fn values(decoder: &mut Decoder, tag: Tag) -> Result<Vec<u64>> {
    Ok(decoder.find_tag_unsigned_vec(tag).map_err(error)?.unwrap_or_default())
}

pub(super) fn value(decoder: &mut Decoder, tag: Tag) -> Result<Option<u64>> {
    Ok(values(decoder, tag)?.first().copied())
}

/// The number of a tag's values, which is 0 if the file lacks the tag.
pub(super) fn count(decoder: &mut Decoder, tag: Tag) -> u64 {
    decoder.image_ifd().find_entry(tag).map_or(0, |entry| entry.count())
}
