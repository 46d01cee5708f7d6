//! What the host tells the array shaders, and how their workgroups share the blocks.

use super::crc::TEAM;
use crate::codec::rans::syntax::{STREAMS, SYMBOLS};
use crate::codec::wgsl::shared_struct;

/// A workgroup has this many lanes.
pub(super) const LANES: u64 = 256;
/// A workgroup encodes or decodes a *group* of this many blocks, with one stream in each lane.
pub(super) const GROUP_BLOCKS: u64 = LANES / STREAMS as u64;
/// A workgroup computes the checksums of this many blocks.
pub(super) const TEAMS: u64 = LANES / TEAM as u64;

// These are the faults that decoding and verifying report. A damaged block's number is added to `BAD_BLOCK`.
pub(super) const BAD_HEADER: u32 = 0;
pub(super) const BAD_ROW: u32 = 1;
pub(super) const BAD_BLOCK: u32 = 2;

/// A delta has two faults for each block: its damage, and then a wrong base. This is added to one that is found only
/// while the array is being changed.
pub(super) const LATE_FAULT: u32 = 1 << 30;

/// A workgroup codes or applies this many blocks of a delta, with one in each lane.
pub(super) const DELTA_LANES: u64 = 64;
/// The encoder of deltas keeps this many words for each block.
pub(super) const DELTA_RECORD_WORDS: u64 = 3;
/// A team computes the checksum of this many words of a plain array.
pub(super) const CHECKSUM_PIECE_WORDS: u64 = 8192;

/// The encoder's record of an array has this many words before those of its blocks.
/// `src/codec/rans/shaders/encode.wgsl` describes them.
pub(super) const RECORD_HEAD_WORDS: u64 = SYMBOLS as u64 + 5;
/// The record has this many words for each block.
pub(super) const BLOCK_RECORD_WORDS: u64 = STREAMS as u64 / 2 + 1;

shared_struct! {
    /// Elements of one coded array to decode, or pieces of it to verify.
    struct ReadJob {
        /// This is the first of the dispatch's workgroups that works on the job.
        first_workgroup,
        /// The array starts at this word of its buffer, and has at most `capacity` words.
        array_at,
        capacity,
        /// The array's header must state this type and length.
        dtype,
        elements,
        /// The job takes the blocks that start from word `first_start` to word `last_start` of the array,
        /// whose streams are bound. Jobs that differ only in these two take the other blocks.
        first_start,
        last_start,
        /// This is the read's number in the batch, which selects its two words of `status`.
        status_at,
        /// This is added to the number of a damaged block when it is reported.
        first_block,
        /// The job decodes this many runs of `row_bytes` each. A run lies in at most `row_blocks` blocks.
        rows,
        row_bytes,
        row_blocks,
        /// The runs go one after another from this byte of the output's buffer, modulo 2^32.
        output_at,
        /// If `row_limit` is 0, the only run starts at this byte of the array. Otherwise the rows' numbers
        /// start at this word of their buffer, and must be below that limit. A job that verifies has the
        /// number of its first piece here.
        source_at,
        row_limit,
    }
}

shared_struct! {
    /// A band of one array's blocks to encode, and the window of the output that is bound.
    struct EncodeJob {
        /// This is the first of the dispatch's workgroups that works on the job.
        first_workgroup,
        /// This is the array's number in the batch.
        number,
        /// The plain array starts at this word of its buffer, and has this many `bytes` of `dtype`.
        raw_at,
        bytes,
        dtype,
        /// The array's record starts at this word of `records`.
        record_at,
        /// The band has these blocks, and starts at a whole group.
        first_block,
        end_block,
        /// The band starts at this word of its scratch buffer. There each block has `scratch_rows` rows, with
        /// a word for each of its streams. A stream is written upwards from the last row.
        scratch_at,
        scratch_rows,
        /// The coded array starts at this word of its buffer.
        coded_at,
        /// These words of the coded array are bound. Only the step `pack` works on the jobs of later windows.
        window_start,
        window_words,
        /// The array's two status words start at this word of `records`.
        status_at,
        /// The array has this many workgroups, over all jobs and steps.
        workgroups,
    }
}

shared_struct! {
    /// A band of one delta's blocks, to encode or to apply.
    struct DeltaJob {
        /// This is the first of the dispatch's workgroups that works on the job.
        first_workgroup,
        /// These are the second and third words of the delta's head.
        kind,
        elements,
        /// This is the state of the head's CRC-32 before the word that states the length.
        head_checksum_start,
        /// These are those of `Unit` in `src/codec/delta/syntax.rs`.
        exponent_shift,
        exponent_mask,
        /// For `f64`, its low two bytes are the exponents of the two halves. For other types it is 0.
        half_exponents,
        /// Each of the two plain arrays has this many bytes and blocks.
        bytes,
        blocks,
        /// The band has these blocks.
        first_block,
        end_block,
        /// The base and the delta start at these words of their buffers. The delta has at most `capacity` words.
        base_at,
        coded_at,
        capacity,
        /// The delta's two status words start at this word of their buffer.
        status_at,
        /// Only the encoder uses the last three. This is the delta's number in the batch.
        number,
        /// The new array starts at this word of its buffer.
        new_at,
        /// The blocks' records start at this word of `records`.
        record_at,
    }
}

shared_struct! {
    /// A plain array whose checksum or hash is wanted.
    struct DigestJob {
        /// This is the first of the dispatch's workgroups that works on the job.
        first_workgroup,
        /// The array starts at this word of its buffer, and has this many `bytes`.
        plain_at,
        bytes,
        /// The array's records and its two status words start at these words of their buffers.
        record_at,
        status_at,
    }
}
