//! The constants with which shaders compute CRC-32 in parallel.

use std::sync::LazyLock;

/// A team of this many lanes computes the checksum of one piece.
pub(super) const TEAM: u32 = 32;

/// Multiplies by x^bits modulo the polynomial, with bits reversed.
pub(super) fn times_power(value: u32, bits: u32) -> u32 {
    (0..bits).fold(value, |value, _| (value >> 1) ^ (0xedb8_8320 * (value & 1)))
}

/// Gives the words that `src/shaders/array/crc.wgsl` binds as `factors`.
pub(super) fn crc_factors() -> &'static [u32] {
    static FACTORS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let steps = (0..1024).map(|at| times_power((at % 256) << (at / 256 * 8), 32 * TEAM));
        steps.chain((1..=TEAM).map(|words| times_power(1 << 31, 32 * words))).collect()
    });
    &FACTORS
}
