//! The fast coder of whole blocks. Vectors find the units that are busy or have changed, and scalar code visits only those.

use super::choice::{Counts, SAMPLING, shift_of};
use super::code;
use super::list::ListReader;
use super::syntax::{BLOCK_UNITS, Block, Parameters, Unit, difference};
use crate::codec::bits::Damaged;
use fearless_simd::prelude::*;
use fearless_simd::u8x64;

/// It has a bit for each unit of a block.
type Mask = [u64; BLOCK_UNITS / 64];

#[inline(always)]
fn value_of<const SIZE: usize>(unit: &[u8; SIZE]) -> u32 {
    let mut bytes = [0; 4];
    bytes[..SIZE].copy_from_slice(unit);
    u32::from_le_bytes(bytes)
}

#[inline(always)]
fn units_of<const SIZE: usize>(block: &[u8]) -> &[[u8; SIZE]; BLOCK_UNITS] {
    block.as_chunks().0.try_into().expect("a whole block")
}

#[inline(always)]
fn find_exponents<const SIZE: usize>(unit: Unit, base: &[u8], exponents: &mut [u8; BLOCK_UNITS]) {
    for (at, (exponent, base)) in exponents.iter_mut().zip(units_of::<SIZE>(base)).enumerate() {
        *exponent = unit.exponent(value_of(base), at) as u8;
    }
}

/// Marks the bytes from 1 to `most`.
#[inline(always)]
fn mark<S: Simd>(simd: S, bytes: &[u8; BLOCK_UNITS], most: u8) -> Mask {
    let mut mask = [0; BLOCK_UNITS / 64];
    for (bits, bytes) in mask.iter_mut().zip(bytes.chunks_exact(64)) {
        *bits = (u8x64::from_slice(simd, bytes) - 1).simd_lt(most).to_bitmask();
    }
    mask
}

#[inline(always)]
fn mark_busy<S: Simd>(simd: S, parameters: Parameters, exponents: &[u8; BLOCK_UNITS]) -> Mask {
    match parameters {
        Parameters { scale: 0, .. } => [0; _],
        Parameters { is_sloped: false, .. } => [u64::MAX; _],
        Parameters { scale, .. } => mark(simd, exponents, (scale - 1).min(255) as u8),
    }
}

/// Gives the order of a busy unit's code, without the branches of [`Parameters::order`]. A quiet unit gets any valid order.
#[inline(always)]
fn order_of<const SIZE: usize>(parameters: Parameters, exponent: u8) -> u32 {
    let slope = u32::from(exponent) * u32::from(parameters.is_sloped);
    parameters.scale.wrapping_sub(1 + slope).min(8 * SIZE as u32 - 1)
}

/// Tells whether so many units are marked that vectors had better take them all.
#[inline(always)]
fn is_dense(mask: &Mask) -> bool {
    mask.iter().map(|bits| bits.count_ones() as usize).sum::<usize>() > BLOCK_UNITS / 5
}

/// The positions of a mask's bits. A loop over them has one unpredictable end, and not one for each word of the mask.
struct Positions {
    list: [u16; BLOCK_UNITS],
}

/// For each byte, this has the places of its set bits, and then zeros.
static PLACES: [[u16; 8]; 256] = {
    let mut places = [[0; 8]; 256];
    let mut at = 0;
    while at < 8 * 256 {
        let (byte, bit) = (at / 8, at % 8);
        if byte >> bit & 1 == 1 {
            places[byte][(byte % (1_usize << bit)).count_ones() as usize] = bit as u16;
        }
        at += 1;
    }
    places
};

impl Positions {
    #[inline(always)]
    fn of(&mut self, mask: &Mask) -> &[u16] {
        let mut count = 0;
        for (word, bits) in mask.iter().enumerate().filter(|(_, bits)| **bits != 0) {
            for (byte, first) in bits.to_le_bytes().into_iter().zip((64 * word as u16..).step_by(8))
            {
                // All eight places are written, and the next byte overwrites those that do not count.
                let places = PLACES[usize::from(byte)].map(|place| first + place);
                self.list[count..count + 8].copy_from_slice(&places);
                count += byte.count_ones() as usize;
            }
        }
        &self.list[..count]
    }

    /// The remainder changes no position, but spares the caller a check of bounds.
    #[inline(always)]
    fn each(&mut self, mask: Mask) -> impl Iterator<Item = usize> {
        self.of(&mask).iter().map(|&at| usize::from(at) % BLOCK_UNITS)
    }

    /// Passes `compute` of each position to `take`. If the mask is dense, vectors first compute it for the whole block.
    #[inline(always)]
    fn map<T: Copy>(
        &mut self,
        mask: Mask,
        table: &mut [T; BLOCK_UNITS],
        compute: impl Fn(usize) -> T,
        mut take: impl FnMut(T),
    ) {
        if !is_dense(&mask) {
            for at in self.each(mask) {
                take(compute(at));
            }
            return;
        }
        for (at, value) in table.iter_mut().enumerate() {
            *value = compute(at);
        }
        for at in self.each(mask) {
            take(table[at]);
        }
    }
}

/// Writes a list with a whole store for each code, which needs no branch.
struct ListWriter<'a> {
    bytes: &'a mut [u8],
    /// This counts the bits so far. Those of the last, unfinished byte are also in `pending`.
    position: usize,
    pending: u64,
}

impl<'a> ListWriter<'a> {
    #[inline(always)]
    fn put(&mut self, (bits, length): (u64, u32)) {
        let (at, used) = (self.position / 8, self.position as u32 % 8);
        self.pending |= bits << used;
        self.bytes[at..at + 8].copy_from_slice(&self.pending.to_le_bytes());
        self.pending >>= (used + length) & !7;
        self.position += length as usize;
    }

    #[inline(always)]
    fn finish(mut self) -> &'a [u8] {
        self.put((0, 0));
        &self.bytes[..4 * self.position.div_ceil(32)]
    }
}

/// Memory that a thread uses for one block after another.
pub(crate) struct Scratch {
    exponents: [u8; BLOCK_UNITS],
    has_changed: [u8; BLOCK_UNITS],
    orders: [u8; BLOCK_UNITS],
    positions: Positions,
    cells: [u16; BLOCK_UNITS],
    /// The encoder keeps each code's bits above a byte with their count, and the decoder the bits from its start on.
    codes: [u64; BLOCK_UNITS],
    /// Each list has room for two of the longest codes and a sign for every unit.
    lists: [Vec<u8>; 2],
}

impl Scratch {
    pub fn new() -> Box<Self> {
        let (positions, lists) = (Positions { list: [0; _] }, Default::default());
        Box::new(Self {
            exponents: [0; _],
            has_changed: [0; _],
            orders: [0; _],
            positions,
            cells: [0; _],
            codes: [0; _],
            lists,
        })
    }

    #[inline(always)]
    pub fn encode<S: Simd, const SIZE: usize>(
        &mut self,
        simd: S,
        unit: Unit,
        number: usize,
        [new, base]: [&[u8]; 2],
        output: &mut Vec<u8>,
    ) {
        let unit = Unit { bytes: SIZE, ..unit };
        let Self { exponents, has_changed, positions, cells, codes, lists, .. } = self;
        let (new_units, base_units) = (units_of::<SIZE>(new), units_of::<SIZE>(base));
        let difference_at =
            |at: usize| value_of(&new_units[at]).wrapping_sub(value_of(&base_units[at]));
        find_exponents::<SIZE>(unit, base, exponents);
        let mut differences = 0;
        for (at, has_changed) in has_changed.iter_mut().enumerate() {
            differences |= difference_at(at);
            *has_changed = u8::from(difference_at(at) != 0);
        }
        let (changed, shift) = (mark(simd, has_changed, 1), shift_of(differences));

        let top = exponents.iter().fold(0, |top, &exponent| exponent.max(top)).into();
        let (mut counts, sampled) = (Counts::new(top), u64::MAX / ((1 << SAMPLING) - 1));
        positions.map(
            changed.map(|bits| bits | sampled),
            cells,
            #[inline(always)]
            |at| {
                Counts::cell_of(top, exponents[at].into(), unit.change(difference_at(at), shift))
                    as u16
            },
            #[inline(always)]
            |cell| counts.add(cell.into()),
        );
        for parameters in [counts.choose(shift), Parameters::for_noise(unit)] {
            let change_at = |at| unit.change(difference_at(at), parameters.shift);
            let [mut busy, mut quiet] = lists.each_mut().map(|bytes| {
                bytes.resize(13 * BLOCK_UNITS, 0);
                ListWriter { bytes, position: 0, pending: 0 }
            });
            let is_busy = mark_busy(simd, parameters, exponents);
            positions.map(
                is_busy,
                codes,
                #[inline(always)]
                |at| {
                    let (bits, length) =
                        code::encode(change_at(at), order_of::<SIZE>(parameters, exponents[at]));
                    bits << 8 | u64::from(length)
                },
                #[inline(always)]
                |code| busy.put((code >> 8, u32::from(code as u8))),
            );

            let mut quiet_before = [0; BLOCK_UNITS / 64];
            for word in 1..quiet_before.len() {
                quiet_before[word] = quiet_before[word - 1] + is_busy[word - 1].count_zeros();
            }
            let (mut entries, mut next_rank) = (0, 0);
            for at in positions.each(std::array::from_fn(|word| changed[word] & !is_busy[word])) {
                let rank = quiet_before[at / 64]
                    + (!is_busy[at / 64] & ((1 << (at % 64)) - 1)).count_ones();
                let ((gap, length), moved) =
                    (code::encode(rank - next_rank, parameters.gap_order), change_at(at) - 1);
                quiet.put((gap | u64::from(moved % 2) << length, length + 1));
                if parameters.jump > 0 {
                    quiet.put(code::encode(moved / 2, parameters.jump - 1));
                }
                (entries, next_rank) = (entries + 1, rank + 1);
            }
            let (busy, quiet) = (busy.finish(), quiet.finish());
            if busy.len() + quiet.len() <= 4 * unit.most_list_words(BLOCK_UNITS) {
                return Block { parameters, busy, quiet, entries }.write(number, base, output);
            }
        }
        unreachable!("the parameters for noise always fit")
    }

    #[inline(always)]
    pub fn apply<S: Simd, const SIZE: usize>(
        &mut self,
        simd: S,
        unit: Unit,
        block: &Block,
        array: &mut [u8],
    ) -> Result<(), Damaged> {
        let (parameters, Self { exponents, orders, positions, codes, .. }) =
            (block.parameters, self);
        if parameters.is_sloped {
            find_exponents::<SIZE>(unit, array, exponents);
        }
        let units: &mut [[u8; SIZE]; BLOCK_UNITS] =
            array.as_chunks_mut().0.try_into().expect("a whole block");
        let mut add = |at: usize, change: u32| {
            let new = value_of(&units[at]).wrapping_add(difference(change, parameters.shift));
            units[at].copy_from_slice(&new.to_le_bytes()[..SIZE]);
        };
        let (is_busy, mut busy) =
            (mark_busy(simd, parameters, exponents), ListReader::new(block.busy));
        if is_dense(&is_busy) {
            for (order, &exponent) in orders.iter_mut().zip(&*exponents) {
                *order = order_of::<SIZE>(parameters, exponent) as u8;
            }
            // At every order, this is the code of no change.
            codes.fill(1);
            for at in positions.each(is_busy) {
                codes[at] = busy.take_undecoded(orders[at].into());
            }
            for at in 0..BLOCK_UNITS {
                add(at, code::decode(codes[at], orders[at].into()).0);
            }
        } else {
            for at in positions.each(is_busy) {
                add(at, busy.take_code(order_of::<SIZE>(parameters, exponents[at])));
            }
        }

        let mut quiet = ListReader::new(block.quiet);
        if block.entries > 0 {
            let mut quiet_units = positions.of(&is_busy.map(|bits| !bits)).iter();
            for _ in 0..block.entries {
                let at = quiet_units
                    .nth(quiet.take_code(parameters.gap_order) as usize)
                    .ok_or(Damaged)?;
                add(usize::from(*at), quiet.take_move(parameters.jump));
            }
        }
        busy.finish().and(quiet.finish())
    }
}
