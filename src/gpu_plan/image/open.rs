//! Parses the files of a batch, on many threads.

use crate::container::{CodedImage, ImageFile};
use crate::error::{Error, Result};
use crate::layout::{Layout, Mapping, View};
use crate::limits::Limits;
use rayon::prelude::*;

/// A parsed file, and how its pixels reach its slot.
pub(crate) struct OpenedView<'a> {
    pub coded: CodedImage<'a>,
    pub mapping: Mapping,
}

pub(crate) fn open_file<'a>(file: &'a [u8], limits: &Limits) -> Result<CodedImage<'a>> {
    match ImageFile::parse(file, limits)? {
        ImageFile::L3(coded) => Ok(coded),
        ImageFile::Lll(_) => Err(Error::unsupported("LLL. files decode only on the CPU")),
    }
}

pub(crate) fn open_files<'a>(
    files: &'a [impl AsRef<[u8]> + Sync],
    limits: &Limits,
) -> Vec<Result<CodedImage<'a>>> {
    files.par_iter().map(|file| open_file(file.as_ref(), limits)).collect()
}

pub(crate) fn open_views<'a, T: AsRef<[u8]> + Sync>(
    views: &'a [View<T>],
    layout: &Layout,
    limits: &Limits,
) -> Vec<Result<OpenedView<'a>>> {
    let open = |view: &'a View<T>| {
        let coded = open_file(view.source.as_ref(), limits)?;
        let mapping = layout.map_coded(view, &coded)?;
        Ok(OpenedView { coded, mapping })
    };
    views.par_iter().map(open).collect()
}
