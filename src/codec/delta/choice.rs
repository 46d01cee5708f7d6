//! How an encoder chooses a block's parameters. `shaders/choose.wgsl` makes the same choice.
//!
//! It counts the units by their exponent and by the size of their change, and estimates the cost of 64 candidates.

use super::syntax::Parameters;
use crate::codec::bits::bit_length;

/// Row *r* counts the units whose exponent lies *r* below the block's greatest. The last rows take all that are lower.
pub(crate) const ROWS: usize = 32;
/// This row counts the units whose exponent is 0.
pub(crate) const ZERO_ROW: usize = ROWS - 1;
/// The changes 0, 1 and 2 have a column each, and the others have one for each bit length.
pub(crate) const COLUMNS: usize = 34;
/// Of the units that stay as they are, only those at a multiple of this position are counted, each for as many.
pub(crate) const SAMPLING: usize = 8;
pub(crate) const CANDIDATES: usize = 64;
/// The first candidates are flat, with their number as their scale. The others are sloped.
pub(crate) const FLAT: usize = 24;
/// The first sloped candidate makes the exponents quiet down to this far below the greatest.
pub(crate) const DEEPEST: usize = 13;

/// Gives about twice the bits of a change's code. The change lies in this column.
const fn half_bits(column: usize, order: usize) -> u32 {
    let order = if order < 31 { order } else { 31 };
    let length = if column < 3 { column } else { column - 1 };
    let beyond_rest = match length.saturating_sub(order) {
        0 => 2,
        1 => 4,
        2 => 7,
        3 => 13,
        over => 4 * over + 3,
    };
    (2 * order + beyond_rest) as u32
}

/// For each column, this has the cost at every order from -[`DEEPEST`] - 1 up. A negative order is quiet, and costs 0 here.
static COSTS: [[u32; CANDIDATES + ROWS]; COLUMNS] = {
    let mut costs = [[0; CANDIDATES + ROWS]; COLUMNS];
    let mut at = 0;
    while at < COLUMNS * (CANDIDATES + ROWS) {
        let (column, place) = (at / (CANDIDATES + ROWS), at % (CANDIDATES + ROWS));
        if place > DEEPEST {
            costs[column][place] = half_bits(column, place - DEEPEST - 1);
        }
        at += 1;
    }
    costs
};

/// What some quiet units hold.
#[derive(Clone, Copy, Default)]
struct Quiet {
    unchanged: u32,
    changed: u32,
    /// This sums the bits that the changes have beyond those of a move by one.
    excess: u32,
}

impl Quiet {
    fn add(self, other: Self) -> Self {
        Self {
            unchanged: self.unchanged + other.unchanged,
            changed: self.changed + other.changed,
            excess: self.excess + other.excess,
        }
    }

    fn gap_order(self) -> u32 {
        (self.unchanged / self.changed.max(1)).max(1).ilog2()
    }

    fn jump(self) -> u32 {
        if self.excess == 0 { 0 } else { (self.excess / self.changed).clamp(1, 31) }
    }

    fn half_bits(self) -> u32 {
        let order = self.gap_order();
        let gaps = self.changed * (2 * order + 1) + 2 * (self.unchanged >> order);
        let moves = 2 * self.changed * (1 + u32::from(self.excess > 0)) + 3 * self.excess;
        if self.changed == 0 { 0 } else { gaps + moves }
    }
}

pub(crate) struct Counts {
    /// This is the greatest exponent in the block's base.
    top: u32,
    /// An unchanged unit counts once here.
    cells: [[u32; COLUMNS]; ROWS],
}

impl Counts {
    pub fn new(top: u32) -> Self {
        Self { top, cells: [[0; COLUMNS]; ROWS] }
    }

    /// Gives the number of the cell that counts a unit.
    #[inline(always)]
    pub fn cell_of(top: u32, exponent: u32, change: u32) -> u32 {
        let row =
            if exponent == 0 { ZERO_ROW as u32 } else { (ZERO_ROW as u32 - 1).min(top - exponent) };
        row * COLUMNS as u32 + change.min(bit_length(change) + 1)
    }

    /// Counts a unit that changes, or an unchanged one that is sampled.
    #[inline(always)]
    pub fn add(&mut self, cell: u32) {
        self.cells.as_flattened_mut()[cell as usize] += 1;
    }

    #[inline(always)]
    pub fn choose(&self, shift: u32) -> Parameters {
        let (mut costs, mut rows) = ([0; CANDIDATES], [Quiet::default(); ROWS]);
        for (row, cells) in self.cells.iter().enumerate() {
            for (column, &count) in cells.iter().enumerate().filter(|(_, count)| **count > 0) {
                let count = if column == 0 { count * SAMPLING as u32 } else { count };
                let (flat, sloped) = costs.split_at_mut(FLAT);
                flat.iter_mut()
                    .zip(&COSTS[column][DEEPEST..])
                    .for_each(|(sum, cost)| *sum += count * cost);
                if row != ZERO_ROW {
                    sloped
                        .iter_mut()
                        .zip(&COSTS[column][row..])
                        .for_each(|(sum, cost)| *sum += count * cost);
                }
                let changed = if column == 0 { 0 } else { count };
                let excess = count * column.saturating_sub(2) as u32;
                rows[row] = rows[row].add(Quiet { unchanged: count - changed, changed, excess });
            }
        }
        let quiet_of = |candidate: usize| match candidate {
            0 => rows.into_iter().fold(Quiet::default(), Quiet::add),
            1..FLAT => Quiet::default(),
            _ => rows[..(FLAT + DEEPEST + 1).saturating_sub(candidate)]
                .iter()
                .copied()
                .fold(rows[ZERO_ROW], Quiet::add),
        };
        // A sloped scale is this much above the candidate's number, and must not be negative.
        let lift = self.top as i32 - (FLAT + DEEPEST) as i32;
        let best = (0..CANDIDATES)
            .filter(|&candidate| candidate < FLAT || candidate as i32 + lift >= 0)
            .min_by_key(|&candidate| costs[candidate] + quiet_of(candidate).half_bits())
            .expect("the flat ones remain");
        let (is_sloped, quiet) = (best >= FLAT, quiet_of(best));
        let scale = (best as i32 + if is_sloped { lift } else { 0 }) as u32;
        Parameters { scale, is_sloped, shift, gap_order: quiet.gap_order(), jump: quiet.jump() }
    }
}

/// Gives the shift for a block whose differences have these bits between them.
pub(crate) fn shift_of(differences: u32) -> u32 {
    differences.trailing_zeros() % 32
}
