//! The scalar coder of a block, which takes one unit at a time as the specification does.

use super::choice::{Counts, SAMPLING, shift_of};
use super::code;
use super::list::ListReader;
use super::syntax::{Block, Parameters, Unit, difference};
use crate::codec::bits::{BitWriter, Damaged};

fn value_of(unit: &[u8]) -> u32 {
    unit.iter().rfold(0, |value, &byte| value << 8 | u32::from(byte))
}

fn put_code(list: &mut BitWriter, number: u32, order: u32) {
    let (bits, length) = code::encode(number, order);
    list.put(bits as u32, length.min(32));
    list.put((bits >> 32) as u32, length.saturating_sub(32));
}

pub(crate) fn encode_block(
    unit: Unit,
    number: usize,
    new: &[u8],
    base: &[u8],
    output: &mut Vec<u8>,
) {
    let pairs = new.chunks(unit.bytes).map(value_of).zip(base.chunks(unit.bytes).map(value_of));
    let units: Vec<_> = pairs
        .zip(0..)
        .map(|((new, base), at)| (unit.exponent(base, at), new.wrapping_sub(base)))
        .collect();

    let shift = shift_of(units.iter().fold(0, |bits, (_, difference)| bits | difference));
    let top = units.iter().fold(0, |top, &(exponent, _)| top.max(exponent));
    let mut counts = Counts::new(top);
    for (position, &(exponent, difference)) in units.iter().enumerate() {
        if difference != 0 || position % SAMPLING == 0 {
            counts.add(Counts::cell_of(top, exponent, unit.change(difference, shift)));
        }
    }
    for parameters in [counts.choose(shift), Parameters::for_noise(unit)] {
        let (mut busy, mut quiet) = (BitWriter::default(), BitWriter::default());
        let (mut entries, mut gap) = (0, 0);
        for &(exponent, difference) in &units {
            match (parameters.order(unit, exponent), unit.change(difference, parameters.shift)) {
                (Some(order), change) => put_code(&mut busy, change, order),
                (None, 0) => gap += 1,
                (None, change) => {
                    put_code(&mut quiet, gap, parameters.gap_order);
                    quiet.put((change - 1) % 2, 1);
                    if parameters.jump > 0 {
                        put_code(&mut quiet, (change - 1) / 2, parameters.jump - 1);
                    }
                    (entries, gap) = (entries + 1, 0);
                }
            }
        }
        let [busy, quiet] = [busy, quiet].map(|list| {
            let mut bytes = list.finish();
            bytes.resize(bytes.len().next_multiple_of(4), 0);
            bytes
        });
        if busy.len() + quiet.len() <= 4 * unit.most_list_words(units.len()) {
            return Block { parameters, busy: &busy, quiet: &quiet, entries }
                .write(number, base, output);
        }
    }
    unreachable!("the parameters for noise always fit")
}

/// Turns a block's share of the base into that of the new array.
pub(crate) fn apply_block(unit: Unit, block: &Block, array: &mut [u8]) -> Result<(), Damaged> {
    let (parameters, mut entries) = (block.parameters, block.entries);
    let (mut busy, mut quiet) = (ListReader::new(block.busy), ListReader::new(block.quiet));
    let mut gap = if entries > 0 { quiet.take_code(parameters.gap_order) } else { 0 };
    for (position, bytes) in array.chunks_mut(unit.bytes).enumerate() {
        let base = value_of(bytes);
        let change = match parameters.order(unit, unit.exponent(base, position)) {
            Some(order) => busy.take_code(order),
            None if entries == 0 => 0,
            None if gap > 0 => {
                gap -= 1;
                0
            }
            None => {
                let change = quiet.take_move(parameters.jump);
                entries -= 1;
                gap = if entries > 0 { quiet.take_code(parameters.gap_order) } else { 0 };
                change
            }
        };
        let new = base.wrapping_add(difference(change, parameters.shift));
        bytes.copy_from_slice(&new.to_le_bytes()[..unit.bytes]);
    }
    if entries > 0 {
        return Err(Damaged);
    }
    busy.finish().and(quiet.finish())
}
