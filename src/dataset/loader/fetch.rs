//! Fetches whole files from remote shards. Files that lie close together share a request.

use crate::dataset::shard::member::Span;
use crate::dataset::storage::ranged::Storage;
use crate::dataset::storage::remote::Remote;
use crate::error::{Error, Result};
use rayon::prelude::*;
use std::ops::Range;

/// Files are not joined into a request of more bytes than this, because several connections are faster than one.
const LARGEST_REQUEST: u64 = 8 << 20;

pub(super) struct RemoteFile<'a> {
    pub remote: &'a Remote,
    pub shard: String,
    /// The checksum of the shard's manifest, which tells it from a shard of another dataset.
    pub manifest: u32,
    pub span: Span,
}

impl RemoteFile<'_> {
    fn name_in_cache(&self) -> String {
        let Span { offset, length, checksum } = self.span;
        format!("{checksum:08x}-{:08x}-{offset}-{length}", self.manifest)
    }

    fn is_intact(&self, bytes: &[u8]) -> bool {
        crc32fast::hash(bytes) == self.span.checksum
    }

    fn cached(&self) -> Option<Vec<u8>> {
        let bytes = self.remote.cache.as_ref()?.get(&self.name_in_cache(), self.span.length)?;
        self.is_intact(&bytes).then_some(bytes)
    }

    fn shard_id(&self) -> (*const Remote, &str) {
        (self.remote, &self.shard)
    }
}

/// Some bytes of one shard, and the numbers of the files that lie in them.
struct Request {
    bytes: Range<u64>,
    files: Vec<usize>,
}

/// Gives each file's bytes, or `None` if they fail their checksum.
pub(super) fn fetch(files: &[RemoteFile]) -> Vec<Result<Option<Vec<u8>>>> {
    let mut outcomes: Vec<_> = files.par_iter().map(|file| Ok(file.cached())).collect();
    let missing = (0..files.len()).filter(|&number| matches!(outcomes[number], Ok(None)));
    let requests = coalesce(files, missing.collect());
    let answers: Vec<_> =
        requests.par_iter().with_max_len(1).map(|request| send(request, files)).collect();
    for (request, mut answer) in requests.iter().zip(answers) {
        for (at, &number) in request.files.iter().enumerate() {
            outcomes[number] =
                answer.as_mut().map(|files| files[at].take()).map_err(|error| error.clone());
        }
    }
    outcomes
}

fn coalesce(files: &[RemoteFile], mut numbers: Vec<usize>) -> Vec<Request> {
    numbers.sort_by_key(|&number| (files[number].shard_id(), files[number].span.offset));
    let mut requests = Vec::<Request>::new();
    for number in numbers {
        let file = &files[number];
        let bytes = file.span.offset..file.span.offset + file.span.length;
        match requests.last_mut() {
            Some(last)
                if files[last.files[0]].shard_id() == file.shard_id()
                    && bytes.start.saturating_sub(last.bytes.end) <= Remote::LARGEST_GAP
                    && bytes.end - last.bytes.start <= LARGEST_REQUEST =>
            {
                last.bytes.end = last.bytes.end.max(bytes.end);
                last.files.push(number);
            }
            _ => requests.push(Request { bytes, files: vec![number] }),
        }
    }
    requests
}

fn send(request: &Request, files: &[RemoteFile]) -> Result<Vec<Option<Vec<u8>>>> {
    let (RemoteFile { remote, shard, .. }, Range { start, end }) =
        (&files[request.files[0]], request.bytes.clone());
    let mut answer = Vec::new();
    remote.open(shard).map_err(Error::from_io)?.read_range(start, end - start, &mut answer)?;
    let cut_out = |&number: &usize| {
        let file = &files[number];
        let bytes = &answer[(file.span.offset - start) as usize..][..file.span.length as usize];
        file.is_intact(bytes).then(|| {
            if let Some(cache) = &remote.cache {
                cache.put(&file.name_in_cache(), bytes);
            }
            bytes.to_vec()
        })
    };
    Ok(request.files.iter().map(cut_out).collect())
}
