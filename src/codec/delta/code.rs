//! The one code for numbers: a Rice code whose long values grow as an exponential Golomb code's do.

/// Up to this quotient, the code is a Rice code.
pub(crate) const RICE_QUOTIENTS: u32 = 3;
/// This many zeros are followed by the number itself, in 32 bits.
pub(crate) const ESCAPE: u32 = 16;

/// Gives the bits of a number's code, first bit lowest, and their count, which is at most 48. `order` is below 32.
#[inline(always)]
pub(crate) fn encode(number: u32, order: u32) -> (u64, u32) {
    let quotient = number >> order;
    let extra = (quotient.max(RICE_QUOTIENTS) - (RICE_QUOTIENTS - 1)).ilog2();
    let zeros = quotient.min(RICE_QUOTIENTS) + extra;
    if zeros >= ESCAPE {
        return (u64::from(number) << ESCAPE, ESCAPE + 32);
    }
    let rest = number - (least_quotient(zeros) << order);
    ((2 * u64::from(rest) + 1) << zeros, zeros + 1 + order + extra)
}

/// Gives the number whose code starts at the lowest of `bits`, and the length of that code.
#[inline(always)]
pub(crate) fn decode(bits: u64, order: u32) -> (u32, u32) {
    let zeros = (bits as u32).trailing_zeros();
    if zeros >= ESCAPE {
        return ((bits >> ESCAPE) as u32, ESCAPE + 32);
    }
    let width = (order + zeros.saturating_sub(RICE_QUOTIENTS)).min(31);
    let rest = (bits >> (zeros + 1)) as u32 & ((1 << width) - 1);
    ((least_quotient(zeros) << order).wrapping_add(rest), zeros + 1 + width)
}

/// Gives the length that [`decode`] gives, in fewer steps that wait for each other. The next code waits for them all.
#[inline(always)]
pub(crate) fn length(bits: u64, order: u32) -> u32 {
    let zeros = (bits as u32).trailing_zeros();
    if zeros >= ESCAPE.min(32 + RICE_QUOTIENTS - order) {
        std::hint::cold_path();
        return decode(bits, order).1;
    }
    let (zeros, least) = (zeros as i32, order as i32 + 1);
    (least + zeros).max(least - RICE_QUOTIENTS as i32 + 2 * zeros) as u32
}

#[inline(always)]
fn least_quotient(zeros: u32) -> u32 {
    zeros.min(RICE_QUOTIENTS) + (1 << zeros.saturating_sub(RICE_QUOTIENTS)) - 1
}
