//! Gathers an archive's arrays into learned blocks, and codes those.

use super::coder::{self, Encoded};
use super::directory::{ArrayEntry, Coder};
use super::ledger::Cut;
use crate::codec::pac::syntax::{MAX_BLOCK_BYTES, Shape};
use crate::decoder::Decoder;
use crate::error::Result;
use crate::memory::reserve;
use crate::options::Listener;
use crate::tensor::DType;
use std::collections::HashMap;

/// A block is closed early, rather than keep more of the coded bytes that come between its arrays.
const MOST_HELD_BYTES: usize = 32 << 20;

/// An array as it could be written.
struct ReadyArray {
    cut: Cut,
    encoded: Encoded,
    coded: Vec<u8>,
}

/// The arrays that wait to become a block, and the others that have come between them.
#[derive(Default)]
struct OpenBlock {
    plain: Vec<u8>,
    /// Each has a flag that tells whether it belongs to the block.
    arrays: Vec<(ReadyArray, bool)>,
    /// Their coded bytes take this much memory.
    held_bytes: usize,
}

impl OpenBlock {
    fn is_empty(&self) -> bool {
        self.arrays.is_empty()
    }

    fn has_room_for(&self, cut: &Cut) -> bool {
        self.arrays.first().is_none_or(|(first, _)| first.cut.tensor() == cut.tensor())
            && self.plain.len() + cut.bytes as usize <= MAX_BLOCK_BYTES
    }

    /// Whether an array with this many coded bytes could be held.
    fn can_hold(&self, coded_bytes: usize) -> bool {
        self.held_bytes + coded_bytes <= MOST_HELD_BYTES
    }

    /// Adds an array, given as another coder has coded it. That coding is used after all if the block is no smaller.
    fn add(&mut self, cut: Cut, encoded: Encoded, (raw, coded): (&[u8], &[u8])) -> Result<()> {
        if raw.len() > self.plain.capacity() - self.plain.len() {
            let more = self.plain.len().min(MAX_BLOCK_BYTES - self.plain.len()).max(raw.len());
            reserve(&mut self.plain, more)?;
        }
        self.plain.extend_from_slice(raw);
        // rANS is quick to run again, but a delta would need its base.
        let coded = if encoded.entry.coder == Coder::Rans { Vec::new() } else { coded.to_vec() };
        self.arrays.push((ReadyArray { cut, encoded, coded }, true));
        Ok(())
    }

    /// Keeps an array that is not part of the block, because it must be written after the block's first.
    fn hold(&mut self, array: ReadyArray) {
        self.held_bytes += array.coded.len();
        self.arrays.push((array, false));
    }

    /// Codes the block, and passes all arrays to `put` in order.
    fn close(
        mut self,
        Setting { coder, listener }: &Setting,
        mut put: impl FnMut(ReadyArray) -> Result<()>,
    ) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let mut block =
            coder.encode_block(&Shape::suiting(&self.plain), &mut self.plain, listener.as_ref())?;
        // Without the block, arrays that are the same would be stored only once.
        let members = self.arrays.iter().filter(|(_, is_member)| *is_member);
        let sizes: HashMap<_, _> =
            members.map(|(own, _)| (own.encoded.identity, own.encoded.entry.coded_bytes)).collect();
        let (is_smaller, mut plain) =
            ((block.len() as u64) < sizes.values().sum(), &self.plain[..]);
        for (ReadyArray { cut, mut encoded, mut coded }, is_member) in self.arrays {
            if is_member {
                let raw = plain.split_off(..cut.bytes as usize).expect("it was added");
                if is_smaller {
                    coded = std::mem::take(&mut block);
                    let entry = ArrayEntry {
                        coded_bytes: coded.len() as u64,
                        coder: Coder::Learned,
                        ..encoded.entry
                    };
                    encoded = Encoded { entry, base_hash: None, identity: None };
                } else if encoded.entry.coder == Coder::Rans {
                    (encoded, coded) = coder::encode(raw, &cut, None, Vec::new(), 1)?;
                }
            }
            put(ReadyArray { cut, encoded, coded })?;
        }
        Ok(())
    }
}

/// It writes an array, given its cut, its entry and its coded bytes.
type Sink<'a> = &'a mut dyn FnMut(&Cut, Encoded, &[u8]) -> Result<()>;

struct Setting {
    coder: Decoder,
    listener: Option<Listener>,
}

/// It stands between the other coders and the archive, and passes the arrays on in the order in which they came.
pub(super) struct Learner {
    setting: Setting,
    /// This block has bytes of one tensor. When it is closed, its arrays go on as all other arrays do.
    in_tensor: OpenBlock,
    /// This block has bytes outside the tensors.
    outside: OpenBlock,
    /// The blocks have been given this many bytes so far.
    pub learned_bytes: u64,
}

impl Learner {
    pub fn new(coder: Decoder, listener: Option<Listener>) -> Self {
        let setting = Setting { coder, listener };
        Self {
            setting,
            in_tensor: OpenBlock::default(),
            outside: OpenBlock::default(),
            learned_bytes: 0,
        }
    }

    pub fn processor(&self) -> String {
        self.setting.coder.to_string()
    }

    /// Takes the next array, with its plain and its coded bytes. Tells whether it has gone into a block, which will report
    /// its progress.
    pub fn take(
        &mut self,
        cut: Cut,
        encoded: Encoded,
        (raw, coded): (&[u8], &[u8]),
        sink: Sink,
    ) -> Result<bool> {
        // A block would hardly be smaller than so small a delta.
        let is_close =
            encoded.entry.coder != Coder::Rans && encoded.entry.coded_bytes < cut.bytes / 8;
        let learns = cut.dtype == DType::U8 && !is_close && encoded.entry.coder != Coder::Base;
        if !learns || !self.in_tensor.has_room_for(&cut) {
            self.close_tensor(sink)?;
        }
        if !learns {
            return pass(&mut self.outside, &self.setting, (cut, encoded, coded), sink)
                .map(|()| false);
        }
        if cut.tensor().is_none() && !self.outside.has_room_for(&cut) {
            close_outside(&mut self.outside, &self.setting, sink)?;
        }
        self.learned_bytes += cut.bytes;
        let block = if cut.tensor().is_some() { &mut self.in_tensor } else { &mut self.outside };
        block.add(cut, encoded, (raw, coded)).map(|()| true)
    }

    /// Codes and passes on all that still waits.
    pub fn flush(&mut self, sink: Sink) -> Result<()> {
        self.close_tensor(sink)?;
        close_outside(&mut self.outside, &self.setting, sink)
    }

    fn close_tensor(&mut self, sink: Sink) -> Result<()> {
        let Self { setting, in_tensor, outside, .. } = self;
        std::mem::take(in_tensor).close(setting, |array| {
            pass(outside, setting, (array.cut, array.encoded, &array.coded), sink)
        })
    }
}

fn close_outside(outside: &mut OpenBlock, setting: &Setting, sink: Sink) -> Result<()> {
    std::mem::take(outside).close(setting, |array| sink(&array.cut, array.encoded, &array.coded))
}

/// Writes a finished array, unless it has to wait behind the block of the bytes outside the tensors.
fn pass(
    outside: &mut OpenBlock,
    setting: &Setting,
    (cut, encoded, coded): (Cut, Encoded, &[u8]),
    sink: Sink,
) -> Result<()> {
    if !outside.can_hold(coded.len()) {
        close_outside(outside, setting, sink)?;
    }
    match outside.is_empty() {
        true => sink(&cut, encoded, coded)?,
        false => outside.hold(ReadyArray { cut, encoded, coded: coded.to_vec() }),
    }
    Ok(())
}
