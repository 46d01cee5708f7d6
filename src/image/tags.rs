//! The tags of TIFF and the attributes of OpenEXR, as metadata carries them.

// These are TIFF's field types.
pub(crate) const BYTE: u16 = 1;
pub(crate) const ASCII: u16 = 2;
pub(crate) const SHORT: u16 = 3;
pub(crate) const LONG: u16 = 4;
pub(crate) const RATIONAL: u16 = 5;
pub(crate) const UNDEFINED: u16 = 7;
pub(crate) const SIGNED_RATIONAL: u16 = 10;
pub(crate) const DOUBLE: u16 = 12;
pub(crate) const DIRECTORY: u16 = 13;
pub(crate) const LONG8: u16 = 16;
pub(crate) const DIRECTORY8: u16 = 18;

/// Splits a description that tifffile wrote into the array's sides, which have commas between them, and the rest.
pub(crate) fn split_shape(description: &str) -> Option<(&str, &str)> {
    description.strip_prefix("{\"shape\": [")?.split_once(']')
}

/// A tag of a TIFF, with its values as the file has them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TiffTag {
    /// The one page that has it. Without a page, every page has it.
    pub page: Option<u32>,
    /// Its number, such as 33550 for a GeoTIFF's pixel scale.
    pub number: u16,
    /// TIFF's code for the type of its values, such as 2 for text and 12 for doubles.
    pub field_type: u16,
    /// Its values, little-endian. A text includes its closing zero.
    pub values: Vec<u8>,
}

impl TiffTag {
    /// Makes a tag that every page has.
    pub fn new(number: u16, field_type: u16, values: Vec<u8>) -> Self {
        Self { page: None, number, field_type, values }
    }

    /// Gives the bytes of one value of a type, if TIFF knows that type.
    pub(crate) fn bytes_of_type(field_type: u16) -> Option<usize> {
        match field_type {
            1 | 2 | 6 | 7 => Some(1),
            3 | 8 => Some(2),
            4 | 9 | 11 | 13 => Some(4),
            5 | 10 | 12 | 16..=18 => Some(8),
            _ => None,
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        match Self::bytes_of_type(self.field_type) {
            Some(bytes) if self.values.len().is_multiple_of(bytes) => Ok(()),
            _ => Err(format!("the values of the TIFF tag {} do not suit its type", self.number)),
        }
    }

    /// Gives its values if they are integers, and else none.
    pub(crate) fn integers(&self) -> impl ExactSizeIterator<Item = u64> {
        let is_integer = matches!(self.field_type, 1 | 3 | 4 | 8 | 9 | 13 | 16..=18);
        let values = if is_integer { &self.values[..] } else { &[] };
        let values = values.chunks_exact(Self::bytes_of_type(self.field_type).unwrap_or(1));
        values.map(|bytes| bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    /// Gives its bytes as text. Programs write any encoding there, so bytes that are not UTF-8 are replaced.
    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.values).trim_end_matches('\0').into()
    }

    /// Says what it holds, in a user's words.
    pub(crate) fn meaning(&self) -> String {
        let known = match self.number {
            258 => "its bits for each sample",
            262 | 338 => "the meaning of its bands",
            270 => match self.text() {
                text if text.contains("<OME") => "its OME-XML",
                text if text.starts_with("ImageJ=") => "its ImageJ description",
                _ => "its description",
            },
            271 | 272 => "its instrument's make and model",
            282 | 283 | 296 => "its resolution",
            284 => "its layout in separate planes",
            286 | 287 => "its position",
            297 => "its page number",
            301 | 318 | 319 => "its white point and primary colours",
            305 => "the name of its software",
            306 => "its date",
            315 | 33432 => "its author and copyright",
            320 => "its colour map",
            33550 | 33922 | 34264 | 34735..=34737 => "its georeferencing",
            33628..=33631 => "its MetaMorph metadata",
            34412 => "its Zeiss LSM metadata",
            34665 | 34853 => "its EXIF and GPS tags",
            42112 => "its GDAL metadata",
            42113 => "its no-data value",
            50838 | 50839 => "its ImageJ metadata",
            50844 => "its RPC camera model",
            number => return format!("its tag {number}"),
        };
        known.into()
    }
}

/// An attribute of an OpenEXR file, with its value as the file has it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExrAttribute {
    /// The page that has it. OpenEXR calls a page a *part*.
    pub page: u32,
    /// Its name, such as `channels` or `dataWindow`: 1 to 255 bytes, none of them zero.
    pub name: Vec<u8>,
    /// The name of its type, such as `chlist` or `box2i`, under the same rule.
    pub type_name: Vec<u8>,
    /// Its value, little-endian.
    pub value: Vec<u8>,
}

impl ExrAttribute {
    /// Makes an attribute of the first page.
    pub fn new(name: &[u8], type_name: &[u8], value: Vec<u8>) -> Self {
        Self { page: 0, name: name.into(), type_name: type_name.into(), value }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let is_name = |name: &[u8]| (1..=255).contains(&name.len()) && !name.contains(&0);
        if is_name(&self.name) && is_name(&self.type_name) {
            return Ok(());
        }
        Err(format!("the OpenEXR attribute `{}` has an invalid name", self.name.escape_ascii()))
    }
}
