//! The inner loops of the products of `f32` matrices.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f32x16};

/// The rows of a right-hand matrix are a multiple of this many numbers long.
pub(super) const LANES: usize = 16;

/// A left-hand matrix. It is stored four rows at a time, because that many sums fit in registers.
pub(super) struct LeftMatrix {
    rows: usize,
    columns: usize,
    quads: Vec<[f32; 4]>,
}

impl LeftMatrix {
    #[inline]
    pub fn new(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> f32) -> Self {
        let mut quads = vec![[0.0; 4]; rows.div_ceil(4) * columns];
        for row in 0..rows {
            for (column, quad) in quads[row / 4 * columns..][..columns].iter_mut().enumerate() {
                quad[row % 4] = entry(row, column);
            }
        }
        Self { rows, columns, quads }
    }

    /// Writes the product with `right` to the start of `product`, or adds it there if `ADD` is set. Both have rows of
    /// `width` numbers, and may have more rows than are needed.
    #[inline(always)]
    pub fn times<S: Simd, const ADD: bool>(
        &self,
        simd: S,
        right: &[f32],
        width: usize,
        product: &mut [f32],
    ) {
        let (right, product) = (&right[..self.columns * width], &mut product[..self.rows * width]);
        let (right, product) = (right.as_chunks::<LANES>().0, product.as_chunks_mut::<LANES>().0);
        let vectors = width / LANES;
        for (quads, rows) in self.quads.chunks(self.columns).zip(product.chunks_mut(4 * vectors)) {
            for first in 0..vectors {
                let mut sums = [f32x16::splat(simd, 0.0); 4];
                for (column, quad) in quads.iter().enumerate() {
                    let vector = f32x16::load_array_ref(simd, &right[column * vectors + first]);
                    for (sum, &entry) in sums.iter_mut().zip(quad) {
                        *sum = vector.mul_add(entry, *sum);
                    }
                }
                for (row, sum) in sums.into_iter().enumerate() {
                    if let Some(place) = rows.get_mut(row * vectors + first) {
                        let sum = if ADD { sum + f32x16::load_array_ref(simd, place) } else { sum };
                        sum.store_array(place);
                    }
                }
            }
        }
    }
}

/// Adds the dot product of each row of `left` with each row of `right` to `sums`, whose rows are `stride` numbers apart.
#[inline(always)]
pub(super) fn add_dot_products<S: Simd, const WIDTH: usize>(
    simd: S,
    left: &[[f32; WIDTH]],
    right: &[[f32; WIDTH]],
    sums: &mut [f32],
    stride: usize,
) {
    // Twelve sums and four operands fill the registers of AVX2. A short last group repeats its last row.
    for (left, sums) in left.chunks(4).zip(sums.chunks_mut(4 * stride)) {
        let lefts = [0, 1, 2, 3].map(|row| &left[row.min(left.len() - 1)]);
        for (group, right) in right.chunks(3).enumerate() {
            let rights = [0, 1, 2].map(|row| &right[row.min(right.len() - 1)]);
            let mut dots = [[f32x8::splat(simd, 0.0); 3]; 4];
            for at in 0..WIDTH / 8 {
                for (dots, left) in dots.iter_mut().zip(lefts) {
                    let left = f32x8::from_slice(simd, &left[8 * at..][..8]);
                    for (dot, right) in dots.iter_mut().zip(rights) {
                        *dot = left.mul_add(f32x8::from_slice(simd, &right[8 * at..][..8]), *dot);
                    }
                }
            }
            let mut totals = [[0.0; 3]; 4];
            for (total, dot) in totals.as_flattened_mut().iter_mut().zip(dots.as_flattened()) {
                *total = dot.reduce_sum();
            }
            for (sums, totals) in sums.chunks_mut(stride).zip(&totals[..left.len()]) {
                for (sum, total) in sums[3 * group..].iter_mut().zip(&totals[..right.len()]) {
                    *sum += total;
                }
            }
        }
    }
}
