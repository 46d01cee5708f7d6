//! The events and the final report of packing, unpacking and verifying.

use crate::error::{Error, ErrorKind, Result};
use std::ops::ControlFlow;

/// An event from [`pack`](fn@crate::dataset::pack), [`unpack`](crate::dataset::unpack) or
/// [`verify`](crate::dataset::verify). The listener gets it on the calling thread.
/// Returning `Break` stops the job, with the error [`ErrorKind::Stopped`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// How far the job has come.
    #[non_exhaustive]
    Progress {
        /// The bytes of input that have been processed.
        done: u64,
        /// The bytes of input in all.
        total: u64,
    },
    /// A file that matches a field, and is in no sample. It is packed as it is, unless only samples are packed.
    Unpaired(&'a str),
    /// A remark about a file that did not fail.
    Note(&'a str),
    /// A file that failed. The job continues. A damaged image is packed as it is.
    Failed(&'a Error),
}

/// The totals of a finished job. A part counts only the shards of its own share.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The number of samples in the shards.
    pub samples: usize,
    /// The number of files in the shards, whether in a sample or not.
    pub files: usize,
    /// The number of shards.
    pub shards: usize,
    /// The number of shards that an earlier `pack` had finished.
    pub resumed: usize,
    /// The number of [`Event::Unpaired`].
    pub unpaired: usize,
    /// The number of [`Event::Failed`].
    pub failed: usize,
    /// The number of images in samples that seem valid, but that this version can neither pack nor load.
    /// Each is packed as it is, with an [`Event::Note`].
    pub unloadable: usize,
    /// The number of files that are in no sample, and that [`PackOptions::only_samples`](crate::dataset::PackOptions::only_samples)
    /// left out.
    pub left_out: usize,
    /// The number of shards that [other parts](crate::dataset::PackOptions::part) have yet to write. The set has
    /// no index until they have.
    pub awaited: usize,
    /// The size of the files when they are not packed, in bytes.
    pub file_bytes: u64,
    /// The size of the shards, in bytes.
    pub shard_bytes: u64,
}

/// Passes events to the caller's listener, and counts them for the report.
pub(super) struct Progress<'a> {
    listener: &'a mut dyn FnMut(Event) -> ControlFlow<()>,
    pub report: Report,
    done: u64,
    total: u64,
}

impl<'a> Progress<'a> {
    pub fn new(listener: &'a mut dyn FnMut(Event) -> ControlFlow<()>, total: u64) -> Self {
        Self { listener, report: Report::default(), done: 0, total }
    }

    pub fn emit(&mut self, event: Event) -> Result<()> {
        self.report.unpaired += usize::from(matches!(event, Event::Unpaired(_)));
        self.report.failed += usize::from(matches!(event, Event::Failed(_)));
        match (self.listener)(event) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(Error::new(ErrorKind::Stopped, "stopped")),
        }
    }

    pub fn advance(&mut self, bytes: u64) -> Result<()> {
        self.done += bytes;
        self.emit(Event::Progress { done: self.done, total: self.total })
    }
}
