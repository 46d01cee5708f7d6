//! Deltas, with a task for each run of blocks. The vector code takes whole blocks, and the reference takes a short last one.

use super::tasks::{BLOCKS_PER_TASK, first_error};
use crate::codec::array::DType;
use crate::codec::delta::reference;
use crate::codec::delta::simd::Scratch;
use crate::codec::delta::syntax::{CodedDelta, Unit, write_delta};
use crate::codec::payload::Pieces;
use crate::codec::simd::{Level, on_level, with_constant};
use crate::error::{Error, Result};
use rayon::prelude::*;

pub(crate) fn encode(level: Level, dtype: DType, new: &[u8], base: &[u8]) -> Result<Vec<u8>> {
    if new.len() != base.len() {
        return Err(Error::invalid(format!(
            "the array has {} bytes, and its base {}",
            new.len(),
            base.len()
        )));
    }
    let (elements, unit) = (dtype.elements_in(new.len())?, Unit::of(dtype));
    let (size, run_bytes) = (unit.block_bytes(), BLOCKS_PER_TASK * unit.block_bytes());
    // A run grows by doubling, to at most about twice its input.
    crate::memory::check_available(2 * new.len())?;
    let encode_run = |scratch: &mut Box<Scratch>, (run, (new, base)): (usize, (&[u8], &[u8]))| {
        let mut blocks = Pieces::default();
        for ((new, base), number) in
            new.chunks(size).zip(base.chunks(size)).zip(run * BLOCKS_PER_TASK..)
        {
            let level = if new.len() == size { level } else { Level::Scalar };
            blocks.push(|output| {
                with_constant!(unit.bytes, SIZE => on_level!(
                    level,
                    simd => scratch.encode::<_, SIZE>(simd, unit, number, [new, base], output),
                    reference::encode_block(unit, number, new, base, output)
                ); 1 2 4)
            });
        }
        blocks
    };
    let runs = new.par_chunks(run_bytes).zip(base.par_chunks(run_bytes)).enumerate();
    let runs: Vec<_> = runs.map_init(Scratch::new, encode_run).collect();
    let blocks: Vec<_> = runs.iter().flat_map(Pieces::iter).collect();
    write_delta(dtype, elements, &blocks)
}

/// Turns the base into the new array. It changes nothing until every checksum has been verified.
pub(crate) fn apply(level: Level, delta: &CodedDelta, array: &mut [u8]) -> Result<()> {
    delta.check_length(array.len())?;
    let unit = Unit::of(delta.info.dtype);
    let bases = array.par_chunks(unit.block_bytes()).with_min_len(BLOCKS_PER_TASK).enumerate();
    let blocks: Vec<_> = bases.map(|(number, base)| delta.block(number, base)).collect();
    let blocks = blocks.into_iter().collect::<Result<Vec<_>>>()?;

    let shares = array.par_chunks_mut(unit.block_bytes()).zip(blocks).with_min_len(BLOCKS_PER_TASK);
    first_error(shares.enumerate().map_init(Scratch::new, |scratch, (number, (share, block))| {
        let level = if share.len() == unit.block_bytes() { level } else { Level::Scalar };
        let applied = with_constant!(unit.bytes, SIZE => on_level!(
            level,
            simd => scratch.apply::<_, SIZE>(simd, unit, &block, share),
            reference::apply_block(unit, &block, share)
        ); 1 2 4);
        applied.map_err(|_| Error::damaged_block(number))
    }))
}
