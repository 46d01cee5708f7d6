//! Plans for the CRC-32 or the BLAKE3 hash of plain arrays that are on the GPU, and the joining of the pieces' records.
//!
//! A job's only window is the array.

use super::crc::times_power;
use super::dispatch::{ArrayPlan, window, word_of};
use super::job::{CHECKSUM_PIECE_WORDS, DigestJob};
use super::kernel::{ArrayKernel, ArrayTask};
use super::types::PlainSpan;
use crate::bytes::word_at;
use crate::error::{Error, Result};
use crate::gpu_plan::device::DeviceLimits;
use crate::gpu_plan::results::BatchResults;
use blake3::hazmat::{self, ChainingValue, Mode};
use std::ops::Range;
use std::sync::LazyLock;

const CHECKSUM_PIECE_BYTES: u64 = 4 * CHECKSUM_PIECE_WORDS;

pub(crate) struct DigestPlan {
    pub jobs: ArrayPlan,
    pub results: BatchResults,
    /// Each array's records take these bytes of the buffer that is bound as `records`.
    pub records: Vec<Range<usize>>,
}

impl DigestPlan {
    /// The task is `Checksum` or `Hash`.
    pub fn new(limits: DeviceLimits, task: ArrayTask, arrays: &[PlainSpan]) -> Result<Self> {
        let results = BatchResults::new(vec![Ok(()); arrays.len()], Error::damaged_block);
        let mut plan = Self { jobs: ArrayPlan::new(limits)?, results, records: Vec::new() };
        let kernel = ArrayKernel { task, element_bytes: 1 };
        for (number, array) in arrays.iter().enumerate() {
            let groups = array.bytes().max(1).div_ceil(kernel.group_bytes());
            if array.bytes() > plan.jobs.room || groups > plan.jobs.most_workgroups(kernel) {
                return Err(Error::too_large("an array is too large for one dispatch"));
            }
            let record_words = match task {
                ArrayTask::Hash => 8 * groups,
                _ => 1 + (array.bytes() / 4).div_ceil(CHECKSUM_PIECE_WORDS),
            };
            let start = plan.records.last().map_or(0, |earlier| earlier.end);
            plan.records.push(start..start + 4 * record_words as usize);
            let job = DigestJob {
                first_workgroup: 0,
                plain_at: word_of(array.offset),
                bytes: array.bytes() as u32,
                record_at: word_of(start as u64),
                status_at: 2 * number as u32,
            };
            let plain = window(array.buffer, array.offset..array.offset + array.bytes());
            plan.jobs.add(kernel, [plain, None, None, None], groups, bytemuck::cast_slice(&[job]));
            plan.results.workgroups[number] = groups as u32;
        }
        Ok(plan)
    }
}

/// Gives the CRC-32 of an array of this many bytes from its records.
pub(crate) fn join_checksums(records: &[u8], bytes: u64) -> u32 {
    // This has each value of each byte of a CRC, moved ahead by one whole piece. It is a hundred times as fast as `combine`.
    static MOVED: LazyLock<[[u32; 256]; 4]> = LazyLock::new(|| {
        let bits: [_; 32] =
            std::array::from_fn(|bit| times_power(1 << bit, 8 * CHECKSUM_PIECE_BYTES as u32));
        let moved = |value: usize| {
            (0..32).filter(|bit| value >> bit & 1 == 1).fold(0, |sum, bit| sum ^ bits[bit])
        };
        std::array::from_fn(|byte| std::array::from_fn(|value| moved(value << (8 * byte))))
    });
    let (whole, rest) =
        ((bytes / CHECKSUM_PIECE_BYTES) as usize, bytes % CHECKSUM_PIECE_BYTES / 4 * 4);
    let checksum = (0..whole).fold(0, |sum: u32, piece| {
        let parts =
            MOVED.iter().zip(sum.to_le_bytes()).map(|(table, byte)| table[usize::from(byte)]);
        parts.fold(word_at(records, 4 + 4 * piece), |sum, part| sum ^ part)
    });
    let mut checksum = crc32fast::Hasher::new_with_initial(checksum);
    if rest > 0 {
        checksum.combine(&crc32fast::Hasher::new_with_initial_len(
            word_at(records, 4 + 4 * whole),
            rest,
        ));
    }
    checksum.update(&records[..bytes as usize % 4]);
    checksum.finalize()
}

/// Gives the BLAKE3 hash of an array from its records.
pub(crate) fn join_hashes(records: &[u8]) -> blake3::Hash {
    /// The left subtree has the greatest power of two of pieces that leaves the right one some.
    fn children(values: &[ChainingValue]) -> [ChainingValue; 2] {
        let (left, right) = values.split_at(values.len().next_power_of_two() / 2);
        [left, right].map(|values| match values {
            [only] => *only,
            _ => {
                let [left, right] = children(values);
                hazmat::merge_subtrees_non_root(&left, &right, Mode::Hash)
            }
        })
    }
    match records.as_chunks().0 {
        [hash] => (*hash).into(),
        values => {
            let [left, right] = children(values);
            hazmat::merge_subtrees_root(&left, &right, Mode::Hash)
        }
    }
}
