//! Arrays, with a task for each run of blocks. The vector code takes whole blocks, and the reference
//! takes an array's short last one.

use super::tasks::{BLOCKS_PER_TASK, first_error};
use crate::codec::array::DType;
use crate::codec::payload::Pieces;
use crate::codec::rans::reference;
use crate::codec::rans::simd::encode_sparse::SparseEncoder;
use crate::codec::rans::simd::{count, decode, encode};
use crate::codec::rans::syntax::{ArrayWriter, CodedArray, Coding, Counts, Model};
use crate::codec::simd::{Level, on_level};
use crate::error::{Error, Result};
use rayon::prelude::*;

/// Evaluates `$body` with a size in bytes as the constant `$size`.
macro_rules! on_size {
    ($value:expr, $size:ident => $body:expr) => {
        $crate::codec::simd::with_constant!($value, $size => $body; 1 2 4 8)
    };
}

/// One task takes a run of this many blocks.
const RUN: usize = 16;

pub(crate) fn encode(level: Level, dtype: DType, raw: &[u8]) -> Result<Vec<u8>> {
    let mut coded = encode_with(level, dtype, raw, Vec::new(), rayon::current_num_threads())?;
    coded.shrink_to_fit();
    Ok(coded)
}

/// Writes the result to `spare` if that has the length of `max_coded_bytes`. It takes scratch space for this many threads.
pub(crate) fn encode_with(
    level: Level,
    dtype: DType,
    raw: &[u8],
    spare: Vec<u8>,
    threads: usize,
) -> Result<Vec<u8>> {
    if dtype.elements_in(raw.len())? == 0 {
        return ArrayWriter::new(&Model::stored(dtype), raw, spare)?.finish();
    }
    let size = dtype.block_bytes();
    let is_fast = |block: &[u8]| block.len() == size && !matches!(level, Level::Scalar);
    let count = |block: &[u8]| {
        if is_fast(block) {
            on_size!(dtype.bytes(), SIZE => count::count::<SIZE>(block))
        } else {
            reference::count(dtype, block)
        }
    };
    let blocks = raw.par_chunks(size).with_min_len(RUN);
    let model = &Model::choose(dtype, blocks.map(count).reduce(|| Counts::NONE, Counts::add));

    let encode_run = |((lanes, pieces), run): (&mut (encode::Lanes, Pieces), &[u8])| {
        pieces.bytes.clear();
        pieces.lengths.clear();
        let scalar = |blocks: &[u8], pieces: &mut Pieces| {
            for block in blocks.chunks(size) {
                pieces.push(|output| reference::encode_block(model, block, output));
            }
        };
        let (whole, rest) =
            run.split_at(if matches!(level, Level::Scalar) { 0 } else { run.len() / size * size });
        if model.coding == Coding::Sparse && !whole.is_empty() {
            let mut encoder = SparseEncoder::new(model);
            for block in whole.chunks(size) {
                pieces.push(
                    |output| on_size!(dtype.bytes(), SIZE => encoder.block::<SIZE>(block, output)),
                );
            }
        } else if !whole.is_empty() {
            on_size!(dtype.bytes(), SIZE => {
                on_level!(level, simd => lanes.encode::<_, SIZE>(simd, model, whole, pieces), scalar(whole, pieces))
            });
        }
        scalar(rest, pieces);
    };
    // The runs are coded in rounds that use the same memory again, since new pages cost as much as coding them does.
    let runs = raw.len().div_ceil(RUN * size).min(2 * threads);
    let mut writer = ArrayWriter::new(model, raw, spare)?;
    // A run grows by doubling, to at most about twice its input.
    crate::memory::check_available(2 * raw.len().min(runs * RUN * size))?;
    let mut tasks: Vec<_> = std::iter::repeat_with(Default::default).take(runs).collect();
    for round in raw.chunks(runs * RUN * size) {
        tasks.truncate(round.len().div_ceil(RUN * size));
        tasks.par_iter_mut().zip(round.par_chunks(RUN * size)).for_each(encode_run);
        tasks.iter().flat_map(|(_, pieces)| pieces.iter()).for_each(|block| writer.push(block));
    }
    writer.finish()
}

/// Verifies the checksums of all blocks.
pub(crate) fn verify(coded: &CodedArray) -> Result<()> {
    let blocks = (0..coded.blocks()).into_par_iter().with_min_len(BLOCKS_PER_TASK);
    first_error(blocks.map(|block| coded.block(block).map(drop)))
}

/// Verifies and decodes the blocks under `raw`, which starts at an element of the array.
pub(crate) fn decode_into(
    level: Level,
    coded: &CodedArray,
    first: u64,
    raw: &mut [u8],
) -> Result<()> {
    let dtype = coded.model.dtype;
    check_range(coded.elements, first, dtype.elements_in(raw.len())?)?;
    let (start, size) = (first as usize * dtype.bytes(), dtype.block_bytes());
    let (head, raw) = raw.split_at_mut(raw.len().min(start.next_multiple_of(size) - start));
    let (middle, tail) = raw.split_at_mut(raw.len() / size * size);
    let middle_at = start.div_ceil(size);
    let tail_at = middle_at + middle.len() / size;

    let table = std::sync::LazyLock::new(|| decode::table(&coded.model));
    let decode_run = |lanes: &mut decode::Lanes, first: usize, raw: &mut [u8]| {
        let scalar = |raw: &mut [u8]| {
            for (raw, block) in raw.chunks_mut(size).zip(first..) {
                reference::decode_block(coded, block, raw)?;
            }
            Ok(())
        };
        if coded.model.coding == Coding::Stored || raw.len() < size {
            return scalar(raw);
        }
        on_size!(dtype.bytes(), SIZE => {
            on_level!(level, simd => lanes.decode::<_, SIZE>(simd, coded, &table, first, raw), scalar(raw))
        })
    };
    let decode_part = |block: usize, skip: usize, part: &mut [u8]| {
        if !part.is_empty() {
            let mut whole = vec![0; coded.bytes_in(block).len()];
            decode_run(&mut Default::default(), block, &mut whole)?;
            part.copy_from_slice(&whole[skip..][..part.len()]);
        }
        Ok(())
    };
    decode_part(start / size, start % size, head)?;
    let runs = middle.par_chunks_mut(RUN * size).enumerate();
    first_error(runs.map_init(Default::default, |lanes, (run, raw)| {
        decode_run(lanes, middle_at + run * RUN, raw)
    }))?;
    decode_part(tail_at, 0, tail)
}

pub(crate) fn check_range(elements: u64, first: u64, count: u64) -> Result<()> {
    if first.checked_add(count).is_none_or(|end| end > elements) {
        return Err(Error::invalid(format!(
            "{count} elements from element {first} do not lie within the array's {elements}"
        )));
    }
    Ok(())
}
