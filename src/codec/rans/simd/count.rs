//! Counts the symbols of a whole block.

use crate::codec::rans::syntax::{BLOCK_ELEMENTS, Counts, Parts, ZERO, split};

/// Splits an element, and gives a float's zero its special symbol.
#[inline(always)]
pub(super) fn parts<const SIZE: usize>(bytes: &[u8; SIZE]) -> (Parts, Option<usize>) {
    let mut wide = [0; 8];
    wide[..SIZE].copy_from_slice(bytes);
    let (element, sign) = (u64::from_le_bytes(wide), 8 * SIZE - 1);
    let is_zero = SIZE > 1 && element & !(1 << sign) == 0;
    (split(SIZE, element), is_zero.then_some(ZERO + (element >> sign) as usize))
}

#[inline(always)]
pub(super) fn find_symbols<const SIZE: usize>(elements: &[[u8; SIZE]], symbols: &mut [u8]) {
    for (symbol, element) in symbols.iter_mut().zip(elements) {
        // With 16 bits and not 64, the compiler takes more elements at a time.
        *symbol = match element[..] {
            [low, high] => (u16::from_le_bytes([low, high]) >> 7) as u8,
            _ => parts(element).0.symbol,
        };
    }
}

pub(crate) fn count<const SIZE: usize>(block: &[u8]) -> Counts {
    // There are several tallies, so that a run of one symbol does not wait for its own stores.
    let (mut tallies, elements) = ([[0u32; ZERO]; 8], block.as_chunks::<SIZE>().0);
    let mut symbols = [0; BLOCK_ELEMENTS];
    find_symbols(elements, &mut symbols);
    for symbols in symbols.as_chunks::<8>().0 {
        for (tally, &symbol) in tallies.iter_mut().zip(symbols) {
            tally[usize::from(symbol)] += 1;
        }
    }
    let mut counts = Counts::NONE;
    for (symbol, count) in counts.symbols[..ZERO].iter_mut().enumerate() {
        *count = tallies.iter().map(|tally| tally[symbol]).sum::<u32>().into();
    }
    if (SIZE == 2 || SIZE == 4) && counts.symbols[0] == 0 {
        // These mantissas are just some of an element's bits, so whole words can be combined first.
        let all = block.as_chunks().0.iter().fold(0, |all, word| all | u64::from_le_bytes(*word));
        let all = all.to_le_bytes();
        counts.mantissas = all
            .as_chunks::<SIZE>()
            .0
            .iter()
            .fold(0, |bits, element| bits | parts(element).0.mantissa);
    } else if SIZE > 1 && counts.symbols[0] == 0 {
        counts.mantissas =
            elements.iter().fold(0, |mantissas, element| mantissas | parts(element).0.mantissa);
    } else if SIZE > 1 {
        let (mut zeros, mut negative_zeros) = (0, 0);
        for (Parts { mantissa, .. }, zero) in elements.iter().map(parts) {
            zeros += u64::from(zero.is_some());
            negative_zeros += u64::from(zero == Some(ZERO + 1));
            counts.mantissas |= std::hint::select_unpredictable(zero.is_some(), 0, mantissa);
        }
        counts.symbols[0] -= zeros;
        counts.symbols[ZERO..].copy_from_slice(&[zeros - negative_zeros, negative_zeros]);
    }
    counts
}
