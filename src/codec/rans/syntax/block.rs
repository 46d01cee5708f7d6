//! The parts of a block that is not stored: lengths, fields, and the streams' words.

use super::constants::STREAMS;
use super::model::Model;
use crate::bytes::word_at;

const LENGTH_BYTES: usize = 2 * STREAMS;

/// A block whose lengths agree with its size.
pub(crate) struct Block<'a> {
    /// These are the streams' lengths, in *halves*: units of 16 bits.
    pub lengths: [usize; STREAMS],
    /// This starts with the fields, and runs on to the block's end.
    pub fields: &'a [u8],
    /// These hold a word of each stream in turn, for as long as all streams have one.
    rows: &'a [u8],
    /// These hold each stream's remaining words.
    tails: [&'a [u8]; STREAMS],
}

impl<'a> Block<'a> {
    /// `bytes` lacks the checksum.
    pub fn parse(model: &Model, vectors: usize, bytes: &'a [u8]) -> Option<Self> {
        let (lengths, fields) = bytes.split_at_checked(LENGTH_BYTES)?;
        let lengths: [usize; STREAMS] =
            std::array::from_fn(|stream| u16::from_le_bytes(lengths.as_chunks().0[stream]).into());
        let shortest = *lengths.iter().min()?;
        let row_count = shortest.div_ceil(2);
        let streams = fields.get(4 * model.field_words(vectors)..)?;
        let (rows, mut rest) = streams.split_at_checked(4 * STREAMS * row_count)?;
        let mut tails = [rest; STREAMS];
        for (tail, length) in tails.iter_mut().zip(lengths) {
            *tail = rest.split_off(..4 * (length.div_ceil(2) - row_count))?;
        }
        // A stream has at least its state.
        if !rest.is_empty() || shortest < 2 {
            return None;
        }
        Some(Self { lengths, fields, rows, tails })
    }

    /// A stream's words. If its length is odd, the first word's low half is padding.
    #[inline]
    pub fn words(&self, stream: usize) -> impl Iterator<Item = u32> + use<'a> {
        let rows = self.rows.as_chunks::<{ 4 * STREAMS }>().0;
        let tail = self.tails[stream].as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        rows.iter().map(move |row| word_at(row, 4 * stream)).chain(tail)
    }
}

/// Appends a block without its checksum. The streams are halves, in the order in which they are read.
pub(crate) fn write_block(fields: &[u8], streams: [&[u16]; STREAMS], output: &mut Vec<u8>) {
    output.extend(streams.iter().flat_map(|halves| (halves.len() as u16).to_le_bytes()));
    output.extend(fields);
    let rows = streams.iter().map(|halves| halves.len().div_ceil(2)).min().unwrap_or(0);
    let rows_at = output.len();
    output.resize(rows_at + 4 * STREAMS * rows, 0);
    for (stream, halves) in streams.into_iter().enumerate() {
        let (odd, pairs) = halves.as_rchunks::<2>();
        let word = |low: u16, high: u16| (u32::from(low) | u32::from(high) << 16).to_le_bytes();
        let mut words = odd
            .iter()
            .map(|&high| word(0, high))
            .chain(pairs.iter().map(|&[low, high]| word(low, high)));
        let all_rows = &mut output[rows_at..].as_chunks_mut::<{ 4 * STREAMS }>().0[..rows];
        for (row, word) in all_rows.iter_mut().zip(&mut words) {
            row[4 * stream..][..4].copy_from_slice(&word);
        }
        output.extend(words.flatten());
    }
}
