//! Decodes the learned blocks that arrays lie in, and keeps them for the arrays that follow.

use super::coder::mismatch;
use super::contents::{InBlock, StoredArray};
use super::directory::Coder;
use crate::codec::pac::syntax::CodedBlock;
use crate::decoder::Decoder;
use crate::error::Result;
use crate::options::Listener;
use std::collections::VecDeque;
use std::io::{Read, Seek};
use std::sync::{Mutex, PoisonError};

/// A decoded block, with the byte of the archive at which it starts.
type DecodedBlock = (u64, Vec<u8>);

/// The blocks that were last decoded. A block outside the tensors may go on after some tensors' blocks, so the two kinds
/// are kept apart.
pub(super) struct RecentBlocks {
    blocks: Mutex<[VecDeque<DecodedBlock>; 2]>,
    /// It keeps this many of each kind.
    kept: usize,
    most_threads: usize,
}

impl RecentBlocks {
    /// It serves one thread, which reads the arrays in order.
    pub fn for_one_reader() -> Self {
        Self { blocks: Mutex::default(), kept: 1, most_threads: usize::MAX }
    }

    /// It serves rayon's tasks. They may be on both sides of a block's end, so it keeps two blocks. And it decodes on one
    /// thread, because while that thread waited for others, it could take up a task that waits for its lock.
    pub fn for_tasks() -> Self {
        Self { blocks: Mutex::default(), kept: 2, most_threads: 1 }
    }

    /// Gives an array's coded bytes for [`super::coder::decode`]. A learned array has none, and its plain bytes go to `raw` instead.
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
        let InBlock { offset, block_bytes, is_tensor } = array.in_block;
        let blocks =
            &mut self.blocks.lock().unwrap_or_else(PoisonError::into_inner)[usize::from(is_tensor)];
        if blocks.iter().all(|block| block.0 != array.coded.start) {
            blocks.truncate(self.kept - 1);
            let coded = array.read_coded(archive)?;
            let block = CodedBlock::parse(&coded)?;
            if block.shape.bytes as u64 != block_bytes {
                return Err(mismatch(&array.entry));
            }
            let threads = self.most_threads.min(rayon::current_num_threads());
            blocks
                .push_front((array.coded.start, decoder.decode_block(&block, threads, listener)?));
        }
        let (_, plain) =
            blocks.iter().find(|block| block.0 == array.coded.start).expect("it is there now");
        raw.copy_from_slice(&plain[offset as usize..][..raw.len()]);
        Ok(Vec::new())
    }
}
