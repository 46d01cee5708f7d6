//! Decodes a list of an archive's arrays on rayon's pool, and verifies them.

use super::base::Base;
use super::coder;
use super::contents::{Contents, StoredArray};
use super::directory::Coder;
use super::recent_blocks::RecentBlocks;
use super::tasks::{OrderedTasks, with_scope};
use crate::decoder::Decoder;
use crate::error::{ErrorKind, Result};
use crate::options::Listener;
use blake3::{Hash, Hasher};
use std::io::{Read, Seek};

/// All of an open archive but its reader and its decoder.
pub(super) struct State {
    pub contents: Contents,
    pub base: Option<Base>,
    pub blocks: RecentBlocks,
    pub listener: Option<Listener>,
}

impl State {
    pub fn job<'a>(&'a self, decoder: &'a Decoder) -> Job<'a> {
        Job { decoder, state: self }
    }
}

/// What the tasks that decode arrays share.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    decoder: &'a Decoder,
    state: &'a State,
}

impl Job<'_> {
    /// Decodes each array into the buffer that `buffer_for` gives for its length, and passes that to `take`, in order.
    pub fn run<B: AsMut<[u8]> + Send>(
        self,
        reader: &mut (impl Read + Seek),
        arrays: &[StoredArray],
        mut buffer_for: impl FnMut(usize) -> Result<B>,
        mut take: impl FnMut(&StoredArray, B) -> Result<()>,
    ) -> Result<()> {
        let mut hasher = Hasher::new();
        let mut finish = |(array, raw, outcome): (_, _, Result<_>)| {
            // What is wrong within the base names its own place.
            self.conclude(&mut hasher, array, outcome?)?;
            take(array, raw)
        };
        with_scope(arrays.iter().map(|array| array.entry.decoded_bytes).sum(), |scope| {
            let mut tasks = OrderedTasks::new(scope);
            for array in arrays {
                while let Some(done) = tasks.make_room() {
                    finish(done)?;
                }
                self.decoder
                    .limits
                    .check_array(array.entry.decoded_bytes)
                    .map_err(|error| self.state.contents.blame(array, None, error))?;
                let mut raw = buffer_for(array.entry.decoded_bytes as usize)?;
                let coded = self.fetch(reader, array, raw.as_mut())?;
                tasks.start(array.entry.decoded_bytes.max(coded.len() as u64), move || {
                    let based = self
                        .state
                        .base
                        .as_ref()
                        .zip(array.base.as_ref())
                        .map_or(Ok(()), |(base, range)| base.read(range, raw.as_mut()));
                    let decode =
                        |()| coder::decode(self.decoder, &array.entry, &coded, raw.as_mut());
                    let outcome = based.map(decode);
                    (array, raw, outcome)
                });
            }
            tasks.try_for_each(finish)
        })
    }

    /// Does what [`RecentBlocks::fetch`] does.
    pub fn fetch(
        self,
        reader: &mut (impl Read + Seek),
        array: &StoredArray,
        raw: &mut [u8],
    ) -> Result<Vec<u8>> {
        let State { contents, blocks, listener, .. } = self.state;
        blocks.fetch(reader, array, (self.decoder, listener.as_ref()), raw).map_err(|error| {
            match error.kind() {
                ErrorKind::Io | ErrorKind::Stopped => error,
                _ => contents.blame(array, None, error),
            }
        })
    }

    /// Checks an array's outcome, and reports its progress.
    pub fn conclude(
        self,
        hasher: &mut Hasher,
        array: &StoredArray,
        outcome: Result<Option<Hash>>,
    ) -> Result<()> {
        let checked = outcome.and_then(|hash| {
            hash.map_or(Ok(()), |hash| self.state.contents.check_base(hasher, array, hash))
        });
        checked
            .map_err(|error| self.state.contents.blame(array, self.state.base.as_ref(), error))?;
        // A learned array was reported while its block was decoded.
        let listener = self.state.listener.as_ref().filter(|_| array.entry.coder != Coder::Learned);
        listener.map_or(Ok(()), |listener| listener.report(array.entry.decoded_bytes))
    }
}
