//! What all blocks of an array are coded with, and how an encoder chooses it.

use super::constants::{SLOTS, SYMBOLS, VECTOR_BYTES, ZERO};
use super::element::sign_place;
use crate::bytes::word_at;
use crate::codec::array::DType;
use crate::error::{Error, Result};

/// How an array's blocks are written. The variants are in the order of their codes in the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coding {
    /// The bytes as they are.
    Stored,
    /// Symbols in the streams, and fields packed beside them.
    Split,
    /// Zeros have symbols of their own and no field; other fields are in the streams.
    Sparse,
}

/// The table slots that stand for one symbol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: u32,
    pub frequency: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Model {
    pub dtype: DType,
    pub coding: Coding,
    /// An element's field is `width` bits of its mantissa, from bit `shift`. The other bits are 0.
    pub shift: u32,
    pub width: u32,
    pub spans: [Span; SYMBOLS],
}

/// An array's statistics. The zeros that pad its last vector count too.
#[derive(Clone)]
pub(crate) struct Counts {
    /// A float's zeros are counted under [`ZERO`] and the symbol after it.
    pub symbols: [u64; SYMBOLS],
    /// This is the bitwise OR of the mantissas of all nonzero elements.
    pub mantissas: u64,
}

impl Counts {
    pub const NONE: Self = Self { symbols: [0; SYMBOLS], mantissas: 0 };

    pub fn add(mut self, other: Self) -> Self {
        for (count, more) in self.symbols.iter_mut().zip(other.symbols) {
            *count += more;
        }
        Self { mantissas: self.mantissas | other.mantissas, ..self }
    }
}

/// The sparse coding is slower, and is taken when at least one element in this many is a zero.
pub(crate) const SPARSE_FROM: u64 = 32;
/// Counts are scaled down to this many bits, so that a count times `SLOTS` fits a shader's 32 bits.
pub(crate) const COUNT_BITS: u32 = 20;

impl Model {
    pub fn stored(dtype: DType) -> Self {
        let spans = [Span::default(); SYMBOLS];
        Self { dtype, coding: Coding::Stored, shift: 0, width: 0, spans }
    }

    /// The GPU encoder's `choose` makes the same choice. The array must not be empty.
    pub fn choose(dtype: DType, Counts { mut symbols, mut mantissas }: Counts) -> Self {
        let (elements, zeros) = (symbols.iter().sum::<u64>(), symbols[ZERO] + symbols[ZERO + 1]);
        let is_sparse = zeros >= elements.div_ceil(SPARSE_FROM) && mantissas != 0;
        if !is_sparse {
            if symbols[ZERO + 1] > 0 {
                mantissas |= 1 << sign_place(dtype.bytes());
            }
            symbols[0] += zeros;
            symbols[ZERO..].fill(0);
        }
        let shift = if mantissas == 0 { 0 } else { mantissas.trailing_zeros() };
        Self {
            dtype,
            coding: if is_sparse { Coding::Sparse } else { Coding::Split },
            shift,
            width: 64 - mantissas.leading_zeros() - shift,
            spans: share_slots(&symbols, elements),
        }
    }

    /// Reads a header's word of widths, and the table.
    pub(super) fn parse(dtype: DType, coding: Coding, widths: u32, table: &[u8]) -> Result<Self> {
        let (shift, width) = (widths & 255, widths >> 8 & 255);
        let mut model = Self { coding, shift, width, ..Self::stored(dtype) };
        let symbols = if coding == Coding::Sparse { SYMBOLS } else { ZERO };
        let (mut next_symbol, mut start) = (0, 0);
        let damaged = || Error::corrupt("the array's header is damaged");
        for at in (0..table.len()).step_by(4) {
            let (symbol, end) = (word_at(table, at) as usize & 0xffff, word_at(table, at) >> 16);
            if !(next_symbol..symbols).contains(&symbol) || end <= start {
                return Err(damaged());
            }
            model.spans[symbol] = Span { start, frequency: end - start };
            (next_symbol, start) = (symbol + 1, end);
        }
        let is_valid = match coding {
            Coding::Stored => widths == 0,
            Coding::Sparse if dtype.bytes() == 1 => false,
            _ => start == SLOTS && shift + width <= dtype.mantissa_bits(),
        };
        if is_valid { Ok(model) } else { Err(damaged()) }
    }

    /// The symbols that occur, with their slots.
    pub fn table(&self) -> impl Iterator<Item = (usize, Span)> {
        self.spans.into_iter().enumerate().filter(|(_, span)| span.frequency > 0)
    }

    /// The words that a block's fields take beside its streams.
    pub fn field_words(&self, vectors: usize) -> usize {
        let elements = vectors * VECTOR_BYTES / self.dtype.bytes();
        if self.coding == Coding::Split { (elements * self.width as usize).div_ceil(32) } else { 0 }
    }
}

/// Shares the table slots among the symbols by their counts. A symbol that is too rare to earn a slot gets one.
fn share_slots(symbols: &[u64; SYMBOLS], elements: u64) -> [Span; SYMBOLS] {
    let scale = (elements.ilog2() + 1).saturating_sub(COUNT_BITS);
    let present = || (0..SYMBOLS).filter(|&symbol| symbols[symbol] > 0);
    let count = |symbol: usize| (symbols[symbol] >> scale) as u32;
    let (total, spare) = (present().map(count).sum::<u32>(), SLOTS - present().count() as u32);
    let is_rare = |&symbol: &usize| count(symbol) * spare < total;
    let shared = SLOTS - present().filter(is_rare).count() as u32;
    let common_total = total - present().filter(is_rare).map(count).sum::<u32>();

    let mut spans = [Span::default(); SYMBOLS];
    let (mut start, mut rare, mut common) = (0, 0, 0);
    for symbol in present() {
        if is_rare(&symbol) {
            rare += 1;
        } else {
            common += count(symbol);
        }
        let end = rare + common * shared / common_total;
        spans[symbol] = Span { start, frequency: end - start };
        start = end;
    }
    spans
}
