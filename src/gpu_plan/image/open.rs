//! Parses the files of a batch, on many threads.

use crate::container::{CodedImage, Head};
use crate::error::{Error, Result};
use crate::layout::{Layout, Selection, View};
use crate::limits::Limits;
use crate::reader::{Reader, Source};
use rayon::prelude::*;
use std::sync::Arc;

/// The parts that a view needs, in host memory.
pub(crate) type OpenedView<'a> = Selection<CodedImage<'a>>;

pub(crate) fn open_source<'a>(source: &'a impl Source, limits: &Limits) -> Result<Reader<'a>> {
    let reader = source.reader(limits)?;
    if reader.is_lll() {
        return Err(Error::unsupported("LLL. files decode only on the CPU"));
    }
    Ok(reader)
}

pub(crate) fn open_views<'a>(
    views: &'a [View<impl Source + Sync>],
    layout: &Layout,
    limits: &Limits,
) -> Vec<Result<OpenedView<'a>>> {
    views
        .par_iter()
        .map(|view| open_source(&view.source, limits)?.open_view(view, layout, limits))
        .collect()
}

/// The full size of a file with its samples as stored, and with its pages one below the other.
pub(crate) struct WholeFile<'a> {
    pub head: Arc<Head>,
    /// This is the layout of one page.
    pub layout: Layout,
    pub view: OpenedView<'a>,
}

impl<'a> WholeFile<'a> {
    pub fn open(reader: Reader<'a>, limits: &Limits) -> Result<Self> {
        let spec = reader.spec();
        let layout = Layout::stored(spec.size_of(0), spec.bands, spec.element);
        let page = |page| reader.open_view(&View::new(()).page(page), &layout, limits);
        if spec.pages > 1 {
            limits.check_decoded(spec.size_of(0), spec.bytes_in(1), spec)?;
            reader.check_directory()?;
        }
        let mut view = page(0)?;
        for below in 1..spec.pages {
            view.stack(page(below)?)?;
        }
        Ok(Self { head: reader.head, layout, view })
    }
}
