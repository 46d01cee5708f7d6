//! The vector types of 8 and 16-bit samples, so that each codec is written once for both.
//!
//! Every function that takes a vector is `#[inline(always)]`: only code that ends up inside an
//! `on_level!` may use the instructions of the CPU's level.

use fearless_simd::prelude::*;
use fearless_simd::{i16x16, i32x16, u8x32, u16x32};

/// The low and the high bytes of 32 samples. With 8 bits the second is ignored.
pub(crate) type SampleBytes<S> = [u8x32<S>; 2];

pub(crate) trait Depth {
    const BYTES: usize;
    const BITS: u32 = 8 * Self::BYTES as u32;

    /// 32 samples, with arithmetic that wraps as theirs does.
    type Run<S: Simd>: SimdInt<S, Element: Into<u32>>;
    /// 16 signed numbers with room for a weighted sum of samples.
    type Wide<S: Simd>: SimdInt<S, Element: Into<i32>>;

    fn splat_run<S: Simd>(simd: S, sample: u32) -> Self::Run<S>;
    fn to_run<S: Simd>(bytes: SampleBytes<S>) -> Self::Run<S>;
    fn from_run<S: Simd>(run: Self::Run<S>) -> SampleBytes<S>;

    fn wide_from_fn<S: Simd>(simd: S, value: impl Fn(usize) -> i32) -> Self::Wide<S>;
    fn to_wide<S: Simd>(bytes: SampleBytes<S>) -> [Self::Wide<S>; 2];
    /// Reads the samples as two's complement.
    fn to_signed_wide<S: Simd>(bytes: SampleBytes<S>) -> [Self::Wide<S>; 2];
    /// Keeps the low `BITS` bits.
    fn from_wide<S: Simd>(halves: [Self::Wide<S>; 2]) -> SampleBytes<S>;
    /// Holds differences of samples between `-largest` and `largest`, which is at least 255.
    fn clamp_to_i16<S: Simd>(differences: Self::Wide<S>, largest: i16) -> i16x16<S>;
    /// The sum of numbers that are not negative.
    fn total<S: Simd>(numbers: Self::Wide<S>) -> u32;

    #[inline(always)]
    fn splat_wide<S: Simd>(simd: S, value: i32) -> Self::Wide<S> {
        Self::wide_from_fn(simd, |_| value)
    }
}

pub(crate) struct Eight;
pub(crate) struct Sixteen;

impl Depth for Eight {
    const BYTES: usize = 1;
    type Run<S: Simd> = u8x32<S>;
    type Wide<S: Simd> = i16x16<S>;

    #[inline(always)]
    fn splat_run<S: Simd>(simd: S, sample: u32) -> u8x32<S> {
        u8x32::splat(simd, sample as u8)
    }

    #[inline(always)]
    fn to_run<S: Simd>(bytes: SampleBytes<S>) -> u8x32<S> {
        bytes[0]
    }

    #[inline(always)]
    fn from_run<S: Simd>(run: u8x32<S>) -> SampleBytes<S> {
        [run; 2]
    }

    #[inline(always)]
    fn wide_from_fn<S: Simd>(simd: S, value: impl Fn(usize) -> i32) -> i16x16<S> {
        i16x16::from_fn(simd, |lane| value(lane) as i16)
    }

    #[inline(always)]
    fn to_wide<S: Simd>(bytes: SampleBytes<S>) -> [i16x16<S>; 2] {
        let (first, second) = bytes[0].widen();
        [first.cast_signed(), second.cast_signed()]
    }

    #[inline(always)]
    fn to_signed_wide<S: Simd>(bytes: SampleBytes<S>) -> [i16x16<S>; 2] {
        bytes[0].cast_signed().widen().into()
    }

    #[inline(always)]
    fn from_wide<S: Simd>([first, second]: [i16x16<S>; 2]) -> SampleBytes<S> {
        [first.cast_unsigned().narrow(second.cast_unsigned()); 2]
    }

    #[inline(always)]
    fn clamp_to_i16<S: Simd>(differences: i16x16<S>, _: i16) -> i16x16<S> {
        differences
    }

    #[inline(always)]
    fn total<S: Simd>(numbers: i16x16<S>) -> u32 {
        numbers.pairwise_widening_add().reduce_sum() as u32
    }
}

impl Depth for Sixteen {
    const BYTES: usize = 2;
    type Run<S: Simd> = u16x32<S>;
    type Wide<S: Simd> = i32x16<S>;

    #[inline(always)]
    fn splat_run<S: Simd>(simd: S, sample: u32) -> u16x32<S> {
        u16x32::splat(simd, sample as u16)
    }

    #[inline(always)]
    fn to_run<S: Simd>([low, high]: SampleBytes<S>) -> u16x32<S> {
        let (first, second) = low.interleave(high);
        first.combine(second).bitcast()
    }

    #[inline(always)]
    fn from_run<S: Simd>(run: u16x32<S>) -> SampleBytes<S> {
        let (first, second) = run.to_bytes().split();
        first.deinterleave(second).into()
    }

    #[inline(always)]
    fn wide_from_fn<S: Simd>(simd: S, value: impl Fn(usize) -> i32) -> i32x16<S> {
        i32x16::from_fn(simd, value)
    }

    #[inline(always)]
    fn to_wide<S: Simd>(bytes: SampleBytes<S>) -> [i32x16<S>; 2] {
        let (first, second) = Self::to_run(bytes).widen();
        [first.cast_signed(), second.cast_signed()]
    }

    #[inline(always)]
    fn to_signed_wide<S: Simd>(bytes: SampleBytes<S>) -> [i32x16<S>; 2] {
        Self::to_run(bytes).cast_signed().widen().into()
    }

    #[inline(always)]
    fn from_wide<S: Simd>([first, second]: [i32x16<S>; 2]) -> SampleBytes<S> {
        Self::from_run(first.cast_unsigned().narrow(second.cast_unsigned()))
    }

    #[inline(always)]
    fn clamp_to_i16<S: Simd>(differences: i32x16<S>, largest: i16) -> i16x16<S> {
        let (first, second) = differences.split();
        first.saturating_narrow(second).max(-largest).min(largest)
    }

    #[inline(always)]
    fn total<S: Simd>(numbers: i32x16<S>) -> u32 {
        numbers.reduce_sum() as u32
    }
}
