//! SOAP (Vyas et al., 2024), which is Adam in the eigenbasis of a layer's gradients. Neighbouring pixels are so alike that
//! plain Adam learns from them much more slowly.

use super::kernels::Matrix;

/// These are the shares that the averages keep at each update.
const MOMENTUM_DECAY: f32 = 0.9;
const VARIANCE_DECAY: f32 = 0.98;
const COVARIANCE_DECAY: f32 = 0.97;
/// A gradient is cut to this many times its usual length, because one sample can give a sharp distribution a huge one.
const LONGEST_GRADIENT: f32 = 1.2;
/// After the first steps, the covariances and the bases are updated only this often.
const FIRST_STEPS: usize = 12;
const STEPS_PER_COVARIANCE: usize = 3;
const STEPS_PER_BASIS: usize = 24;

/// The covariance of the gradient's rows or of its columns, and its eigenvectors.
#[derive(Clone)]
struct Side {
    covariance: Matrix,
    /// Its rows are orthonormal.
    basis: Matrix,
    transposed: Matrix,
}

fn dot(one: &[f32], other: &[f32]) -> f32 {
    // Separate sums let the compiler use vectors.
    let mut sums = [0.0; 8];
    for (one, other) in one.as_chunks::<8>().0.iter().zip(other.as_chunks::<8>().0) {
        (0..8).for_each(|lane| sums[lane] += one[lane] * other[lane]);
    }
    sums.iter().sum()
}

impl Side {
    fn new(size: usize) -> Self {
        let basis = Matrix::from_fn(size, size, |row, column| f32::from(row == column));
        Self { covariance: Matrix::zeros(size, size), transposed: basis.clone(), basis }
    }

    fn observe(&mut self, square: &Matrix) {
        for (mean, number) in self.covariance.numbers.iter_mut().zip(&square.numbers) {
            *mean = COVARIANCE_DECAY * *mean + number;
        }
    }

    /// Takes one step of power iteration toward the eigenvectors.
    fn turn(&mut self) {
        let size = self.basis.rows;
        let trace = (0..size).map(|place| self.covariance.get(place, place)).sum::<f32>() + 1e-20;
        let mut next = self.basis.times(&self.covariance);
        // A little of the old basis keeps the rows independent where the covariance has no rank.
        for (number, old) in next.numbers.iter_mut().zip(&self.basis.numbers) {
            *number = *number / trace + 1e-4 * old;
        }
        let stride = next.stride();
        for row in 0..size {
            let (earlier, rest) = next.numbers.split_at_mut(row * stride);
            let row = &mut rest[..stride];
            for other in earlier.chunks(stride) {
                let overlap = dot(row, other);
                row.iter_mut().zip(other).for_each(|(number, other)| *number -= overlap * other);
            }
            let gain = 1.0 / dot(row, row).sqrt().max(1e-20);
            row.iter_mut().for_each(|number| *number *= gain);
        }
        (self.transposed, self.basis) = (next.transposed(), next);
    }
}

/// The state of one layer. Its averages are in the eigenbasis.
#[derive(Clone)]
pub(super) struct Optimizer {
    units: Side,
    inputs: Side,
    momentum: Matrix,
    variance: Matrix,
    steps: usize,
}

impl Optimizer {
    pub fn new(units: usize, inputs: usize) -> Self {
        let [momentum, variance] = [(); 2].map(|()| Matrix::zeros(units, inputs));
        Self { units: Side::new(units), inputs: Side::new(inputs), momentum, variance, steps: 0 }
    }

    fn rotated(&self, matrix: &Matrix) -> Matrix {
        self.units.basis.times(matrix).times(&self.inputs.transposed)
    }

    fn unrotated(&self, matrix: &Matrix) -> Matrix {
        self.units.transposed.times(matrix).times(&self.inputs.basis)
    }

    /// Gives the direction in which the weights are to fall. Its numbers are about 1 at most.
    pub fn direction(&mut self, gradient: &Matrix) -> Matrix {
        let is_due = |period| self.steps < FIRST_STEPS || self.steps.is_multiple_of(period);
        if is_due(STEPS_PER_COVARIANCE) {
            let transposed = gradient.transposed();
            self.units.observe(&gradient.times(&transposed));
            self.inputs.observe(&transposed.times(gradient));
        }
        if is_due(STEPS_PER_BASIS) {
            let momentum = self.unrotated(&self.momentum);
            self.units.turn();
            self.inputs.turn();
            self.momentum = self.rotated(&momentum);
        }
        self.steps += 1;
        // Averages that started from 0 lack this share.
        let [momentum_gain, variance_gain] = [MOMENTUM_DECAY, VARIANCE_DECAY]
            .map(|decay| 1.0 / (1.0 - decay.powi(self.steps.min(500) as i32)));
        let mut direction = self.rotated(gradient);
        if self.steps > FIRST_STEPS {
            let ratios = direction.numbers.iter().zip(&self.variance.numbers);
            let sum: f32 = ratios
                .map(|(number, variance)| number * number / (variance * variance_gain + 1e-8))
                .sum();
            let gain = (LONGEST_GRADIENT
                / (sum / (gradient.rows * gradient.columns) as f32).sqrt())
            .min(1.0);
            direction.numbers.iter_mut().for_each(|number| *number *= gain);
        }
        let averages = self.momentum.numbers.iter_mut().zip(&mut self.variance.numbers);
        for (number, (momentum, variance)) in direction.numbers.iter_mut().zip(averages) {
            // The small terms keep the averages of a dead unit from becoming subnormal, which is slow.
            *momentum = MOMENTUM_DECAY * *momentum + (1.0 - MOMENTUM_DECAY) * *number + 1e-15;
            *variance =
                VARIANCE_DECAY * *variance + (1.0 - VARIANCE_DECAY) * *number * *number + 1e-15;
            *number = *momentum * momentum_gain / ((*variance * variance_gain).sqrt() + 1e-4);
        }
        self.unrotated(&direction)
    }
}
