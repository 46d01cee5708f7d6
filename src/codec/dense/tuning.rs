//! The encoder's choices that the format leaves open. Every encoder here shares them, so all write
//! the same bytes.

use super::syntax::{Header, Kind, LOWEST_WEIGHTS, PATCH_WIDTH, raw_bytes};
use crate::codec::bits::bit_length;
use crate::codec::grid::Rect;

/// `fresh` counts the pixels that equal neither neighbour before them: each takes a stroke.
pub(crate) fn is_worth_predicting(fresh: usize) -> bool {
    fresh > 12
}

/// Picks the better of a predicted and a painted stream. It gives nothing if neither is shorter than the raw one.
pub(crate) fn choose_stream(
    header: &Header,
    rect: Rect,
    fresh: usize,
    predicted: Option<Vec<u8>>,
    paint: impl FnOnce() -> Vec<u8>,
) -> Option<(Kind, Vec<u8>)> {
    let mut best = predicted.map(|stream| (Kind::Predicted, stream));
    // On a GPU a painted patch holds up the predicted ones beside it, so a stroke is charged 4 bits extra.
    let to_beat =
        best.as_ref().map_or(usize::MAX, |(_, stream)| stream.len().saturating_sub(fresh / 2));
    let is_sparse = 4 * fresh <= 3 * PATCH_WIDTH * rect.height;
    if best.is_none() || (is_sparse && fresh < to_beat) {
        let stream = paint();
        if stream.len() <= to_beat {
            best = Some((Kind::Painted, stream));
        }
    }
    best.filter(|(_, stream)| stream.len() < raw_bytes(header, rect))
}

/// Terms are cut to this size for the fit, so that its sums stay within 31 bits.
pub(crate) const LARGEST_TERM: i32 = 2047;

/// The sums of term `i` times term `j` over a plane's odd rows, for `i <= j`. The fifth term is what is to be
/// predicted, which is the sample minus north.
pub(crate) type Moments = [[i32; 5]; 4];

/// Fits the weights by least squares. Each weight is rounded before the next is solved for, which can then make up for
/// it. Only exactly rounded float operations are used, so every machine gets the same weights.
pub(crate) fn fit_weights(moments: &Moments) -> [i32; 4] {
    let mut rows = moments.map(|row| row.map(f64::from));
    let mut inverses = [0.0; 4];
    for i in 0..4 {
        // The 1 keeps a term that is always 0 from dividing by 0.
        inverses[i] = 1.0 / (rows[i][i] + 1.0);
        let pivot = rows[i];
        for j in i + 1..4 {
            let factor = pivot[j] * inverses[i];
            for k in j..5 {
                rows[j][k] -= factor * pivot[k];
            }
        }
    }
    let mut weights = [0; 4];
    for i in (0..4).rev() {
        let known: f64 = (i + 1..4).map(|j| rows[i][j] * f64::from(weights[j])).sum();
        let weight = (8.0 * rows[i][4] - known) * inverses[i];
        let above_lowest = (weight + (0.5 - f64::from(LOWEST_WEIGHTS[i]))) as i32;
        weights[i] = LOWEST_WEIGHTS[i] + above_lowest.clamp(0, 15);
    }
    weights
}

/// Decides by the sums of the zigzagged residuals. The weights cost 16 bits.
pub(crate) fn prefers_linear(median_sum: u32, linear_sum: u32) -> bool {
    linear_sum + 16 < median_sum
}

/// Guesses the best code for 16 zigzagged residuals with this sum. Near the boundary between two codes it keeps
/// the previous one, since a change costs bits.
#[inline]
pub(crate) fn likely_code(sum: u32, previous: u32, bits: u32) -> u32 {
    let code_at = |scale: u32| (1 + bit_length(((sum + 8) * scale) >> 10)).min(bits - 1);
    if sum == 0 { 0 } else { previous.max(code_at(28)).min(code_at(33)) }
}
