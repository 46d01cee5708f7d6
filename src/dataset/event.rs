//! What a long job tells its caller.

use crate::error::{Error, ErrorKind, Result};
use std::ops::ControlFlow;

/// News from [`pack`](super::pack), [`unpack`](super::unpack) or [`verify`](super::verify), on the
/// thread that called it. Answering `Break` stops the job, with the error [`ErrorKind::Stopped`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// How far the job is.
    #[non_exhaustive]
    Progress {
        /// Bytes of input that are dealt with.
        done: u64,
        /// All bytes of input.
        total: u64,
    },
    /// A file that matches a field, and is in no sample. It is packed as it is.
    Unpaired(&'a str),
    /// A line about a file that did not fail.
    Note(&'a str),
    /// A file that failed, while the job goes on. A damaged image is packed as it is.
    Failed(&'a Error),
}

/// What a job came to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Samples in the shards.
    pub samples: usize,
    /// Files in the shards, whether in a sample or not.
    pub files: usize,
    /// Shards.
    pub shards: usize,
    /// Shards that an earlier `pack` had finished.
    pub resumed: usize,
    /// The number of [`Event::Unpaired`].
    pub unpaired: usize,
    /// The number of [`Event::Failed`].
    pub failed: usize,
    /// The sound images in samples that this `pack` could not read, so that a loader will not either. Each
    /// is packed as it is, with an [`Event::Note`].
    pub unloadable: usize,
    /// The bytes of the files, outside the shards.
    pub file_bytes: u64,
    /// The bytes of the shards.
    pub shard_bytes: u64,
}

/// Keeps the report, and passes events on.
pub(super) struct Teller<'a> {
    listener: &'a mut dyn FnMut(Event) -> ControlFlow<()>,
    pub report: Report,
    done: u64,
    total: u64,
}

impl<'a> Teller<'a> {
    pub fn new(listener: &'a mut dyn FnMut(Event) -> ControlFlow<()>, total: u64) -> Self {
        Self { listener, report: Report::default(), done: 0, total }
    }

    pub fn tell(&mut self, event: Event) -> Result<()> {
        self.report.unpaired += usize::from(matches!(event, Event::Unpaired(_)));
        self.report.failed += usize::from(matches!(event, Event::Failed(_)));
        let answer = (self.listener)(event).continue_value();
        answer.ok_or_else(|| Error::new(ErrorKind::Stopped, "stopped"))
    }

    pub fn advance(&mut self, bytes: u64) -> Result<()> {
        self.done += bytes;
        self.tell(Event::Progress { done: self.done, total: self.total })
    }
}
