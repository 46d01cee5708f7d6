//! The arithmetic of fitting. Matrix products run on the best instruction set that the CPU has.

use super::examples::{BLOCK, Row};
use super::matrix::{self, LANES, LeftMatrix};
use fearless_simd::{Level, dispatch};

/// A matrix whose rows are padded with zeros to whole vectors.
#[derive(Clone)]
pub(super) struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub numbers: Vec<f32>,
}

impl Matrix {
    pub fn zeros(rows: usize, columns: usize) -> Self {
        Self { rows, columns, numbers: vec![0.0; rows * columns.next_multiple_of(LANES)] }
    }

    pub fn from_fn(
        rows: usize,
        columns: usize,
        mut entry: impl FnMut(usize, usize) -> f32,
    ) -> Self {
        let mut matrix = Self::zeros(rows, columns);
        let stride = matrix.stride();
        for (row, numbers) in matrix.numbers.chunks_mut(stride).enumerate() {
            for (column, number) in numbers[..columns].iter_mut().enumerate() {
                *number = entry(row, column);
            }
        }
        matrix
    }

    pub fn stride(&self) -> usize {
        self.columns.next_multiple_of(LANES)
    }

    pub fn get(&self, row: usize, column: usize) -> f32 {
        self.numbers[row * self.stride() + column]
    }

    pub fn transposed(&self) -> Self {
        Self::from_fn(self.columns, self.rows, |row, column| self.get(column, row))
    }

    pub fn to_left(&self) -> LeftMatrix {
        LeftMatrix::new(self.rows, self.columns, |row, column| self.get(row, column))
    }

    pub fn times(&self, right: &Self) -> Self {
        let mut product = Self::zeros(self.rows, right.columns);
        multiply::<false>(&self.to_left(), &right.numbers, right.stride(), &mut product.numbers);
        product
    }

    /// Adds the dot product of each row of `left` with each row of `right`.
    pub fn add_dot_products(&mut self, left: &[Row], right: &[Row]) {
        let (stride, sums) = (self.stride(), &mut self.numbers);
        dispatch!(Level::new(), simd => matrix::add_dot_products(simd, left, right, sums, stride));
    }
}

fn multiply<const ADD: bool>(left: &LeftMatrix, right: &[f32], width: usize, product: &mut [f32]) {
    dispatch!(Level::new(), simd => left.times::<_, ADD>(simd, right, width, product));
}

/// Multiplies rows of a block, as [`LeftMatrix::times`] does.
pub(super) fn multiply_rows<const ADD: bool>(
    left: &LeftMatrix,
    right: &[Row],
    product: &mut [Row],
) {
    multiply::<ADD>(left, right.as_flattened(), BLOCK, product.as_flattened_mut());
}

/// Rounds a small number to a multiple of 1 / `steps_in_one`, which is a power of two. Unlike `round`, it needs no call.
#[inline(always)]
pub(super) fn rounded(number: f32, steps_in_one: f32) -> f32 {
    // A sum with this has no bits for anything finer.
    let large = 12_582_912.0 / steps_in_one;
    number + large - large
}
