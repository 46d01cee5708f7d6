//! Learned blocks, each of which holds a run of an archive's arrays.

use super::coder::{self, Encoded, mismatch};
use super::contents::StoredArray;
use super::directory::{ArrayEntry, Coder};
use super::ledger::Cut;
use crate::codec::pac::syntax::{CodedBlock, MAX_BLOCK_BYTES, Shape};
use crate::decoder::Decoder;
use crate::error::Result;
use crate::memory::reserve;
use crate::options::Listener;
use std::collections::VecDeque;
use std::io::{Read, Seek};
use std::sync::{Mutex, PoisonError};

/// The arrays that wait to become a block, each with what the other coders made of it.
#[derive(Default)]
pub(super) struct OpenBlock {
    plain: Vec<u8>,
    arrays: Vec<(Cut, ArrayEntry)>,
}

impl OpenBlock {
    pub fn has_room_for(&self, cut: &Cut) -> bool {
        self.arrays.last().is_none_or(|(last, _)| last.tensor() == cut.tensor())
            && self.plain.len() + cut.bytes as usize <= MAX_BLOCK_BYTES
    }

    pub fn add(&mut self, cut: Cut, entry: ArrayEntry, raw: &[u8]) -> Result<()> {
        if raw.len() > self.plain.capacity() - self.plain.len() {
            let more = self.plain.len().min(MAX_BLOCK_BYTES - self.plain.len()).max(raw.len());
            reserve(&mut self.plain, more)?;
        }
        self.plain.extend_from_slice(raw);
        self.arrays.push((cut, entry));
        Ok(())
    }

    /// Codes the arrays, and passes each to `put` in order. They are coded with rANS instead, unless the block is smaller.
    pub fn close(
        mut self,
        coder: &Decoder,
        listener: Option<&Listener>,
        mut put: impl FnMut(&Cut, Encoded, &[u8]) -> Result<()>,
    ) -> Result<()> {
        if self.plain.is_empty() {
            return Ok(());
        }
        let block = coder.encode_block(&Shape::suiting(&self.plain), &mut self.plain, listener)?;
        let is_smaller =
            (block.len() as u64) < self.arrays.iter().map(|(_, entry)| entry.coded_bytes).sum();
        let (mut coded, mut plain) = (&block[..], &self.plain[..]);
        for (cut, entry) in self.arrays {
            let raw = plain.split_off(..cut.bytes as usize).expect("it was added");
            if is_smaller {
                let entry =
                    ArrayEntry { coded_bytes: coded.len() as u64, coder: Coder::Learned, ..entry };
                put(
                    &cut,
                    Encoded { entry, base_hash: None, identity: None },
                    std::mem::take(&mut coded),
                )?;
            } else {
                let (encoded, coded) = coder::encode(raw, &cut, None, Vec::new(), 1)?;
                put(&cut, encoded, &coded)?;
            }
        }
        Ok(())
    }
}

/// The blocks that were last decoded, each with the byte of the archive at which it starts.
pub(super) struct RecentBlocks {
    blocks: Mutex<VecDeque<(u64, Vec<u8>)>>,
    is_shared: bool,
}

impl RecentBlocks {
    /// It serves one thread, which reads the arrays in order.
    pub fn for_one_reader() -> Self {
        Self { blocks: Mutex::default(), is_shared: false }
    }

    /// It serves rayon's tasks. They may be on both sides of a block's end, so it keeps two blocks. And it decodes on one
    /// thread, because while that thread waited for others, it could take up a task that waits for its lock.
    pub fn for_tasks() -> Self {
        Self { blocks: Mutex::default(), is_shared: true }
    }

    /// Gives an array's coded bytes for [`coder::decode`]. A learned array has none, and its plain bytes go to `raw` instead.
    pub fn fetch(
        &self,
        archive: &mut (impl Read + Seek),
        array: &StoredArray,
        (decoder, listener): (&Decoder, Option<&Listener>),
        raw: &mut [u8],
    ) -> Result<Vec<u8>> {
        if array.entry.coder != Coder::Learned {
            return array.read_coded(archive);
        }
        let mut blocks = self.blocks.lock().unwrap_or_else(PoisonError::into_inner);
        let (start, (kept, threads)) = (
            array.coded.start,
            if self.is_shared { (2, 1) } else { (1, rayon::current_num_threads()) },
        );
        if blocks.iter().all(|block| block.0 != start) {
            blocks.truncate(kept - 1);
            let coded = array.read_coded(archive)?;
            let block = CodedBlock::parse(&coded)?;
            if block.shape.bytes as u64 != array.in_block.block_bytes {
                return Err(mismatch(&array.entry));
            }
            blocks.push_front((start, decoder.decode_block(&block, threads, listener)?));
        }
        let (_, plain) = blocks.iter().find(|block| block.0 == start).expect("it is there now");
        raw.copy_from_slice(&plain[array.in_block.offset as usize..][..raw.len()]);
        Ok(Vec::new())
    }
}
