//! Lanes that hold two 16-bit numbers, which one instruction multiplies and adds. Both neural networks are built on it.

use fearless_simd::prelude::*;
use fearless_simd::{i16x32, i32x16};

#[inline(always)]
pub(crate) fn pair<S: Simd>(low: i32x16<S>, high: i32x16<S>) -> i32x16<S> {
    (low & 0xffff) | (high << 16)
}

/// Multiplies the halves of each lane with those of the other vector, and adds the two products.
#[inline(always)]
pub(crate) fn dot_pairs<S: Simd>(one: i32x16<S>, other: i32x16<S>) -> i32x16<S> {
    one.simd.pairwise_dot_product_i16x32(one.bitcast::<i16x32<S>>(), other.bitcast())
}
