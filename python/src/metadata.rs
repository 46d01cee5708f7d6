//! The part of an image's metadata that Pillow has a place for.

use crate::codec::Info;
use crate::limits::limits_of;
use crate::segments::Segments;
use crate::threads::on_pool;
use l3_codec::Reader;
use pyo3::prelude::*;

/// The fields are those of [`l3_codec::Metadata`]. In Python it is a dict.
#[derive(Default, FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
pub struct Metadata {
    palette: Option<Vec<[u8; 3]>>,
    palette_alpha: Option<Vec<u8>>,
    transparent_color: Option<Vec<u16>>,
    icc_profile: Option<Vec<u8>>,
    gamma: Option<u32>,
    srgb_intent: Option<u8>,
    exif: Option<Vec<u8>>,
    png_chunks: Vec<([u8; 4], Vec<u8>)>,
}

impl Metadata {
    /// Exchanges each field with the library's.
    pub fn swap(&mut self, other: &mut l3_codec::Metadata) {
        use std::mem::swap;
        swap(&mut self.palette, &mut other.palette);
        swap(&mut self.palette_alpha, &mut other.palette_alpha);
        swap(&mut self.transparent_color, &mut other.transparent_color);
        swap(&mut self.icc_profile, &mut other.icc_profile);
        swap(&mut self.gamma, &mut other.gamma);
        swap(&mut self.srgb_intent, &mut other.srgb_intent);
        swap(&mut self.exif, &mut other.exif);
        swap(&mut self.png_chunks, &mut other.png_chunks);
    }
}

/// Reads only a file's header and metadata. It also names any colours that are not plain, and what [`Metadata`] has no
/// field for.
#[pyfunction]
pub fn read_head(
    python: Python,
    file: Segments,
) -> PyResult<(Info, Metadata, Option<&'static str>, Vec<&'static str>)> {
    let mut info = on_pool(python, || Ok(Reader::open_within(&file, &limits_of(None))?.info()))?;
    let colors = l3_codec::convert::unusual_colors(&info.spec());
    let (described, mut metadata) = (Info::from(&info), Metadata::default());
    metadata.swap(&mut info.metadata);
    let rest = info.metadata;
    let names = [
        (rest.max_sample.is_some(), "maximum sample value"),
        (!rest.exr_attributes.is_empty(), "OpenEXR attributes"),
        (!rest.tiff_tags.is_empty(), "TIFF tags"),
    ];
    let names = names.into_iter().filter_map(|(is_there, name)| is_there.then_some(name)).collect();
    Ok((described, metadata, colors, names))
}
