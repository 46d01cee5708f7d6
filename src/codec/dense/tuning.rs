//! The encoder's choices that the format leaves open. Every encoder here shares them, so all write
//! the same bytes. They use only integers of 32 bits, which every GPU has.

use super::syntax::{Header, Kind, LOWEST_WEIGHTS, PATCH_WIDTH, WEIGHT_BITS, raw_bytes};
use crate::codec::bits::bit_length;
use crate::codec::grid::Rect;

/// A patch with no more strokes than this is painted, without a try at predicting it.
pub(crate) const FEW_STROKES: usize = 12;

/// `fresh` counts the pixels that equal neither neighbour before them: each takes a stroke.
pub(crate) fn is_worth_predicting(fresh: usize) -> bool {
    fresh > FEW_STROKES
}

/// Painting is not tried if it would win only with fewer bits than this for each stroke, which is rare.
/// The first is for gray, and the second for colour.
pub(crate) const STROKE_BITS: [usize; 2] = [8, 14];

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
    if best.is_none() || (is_sparse && fresh * STROKE_BITS[header.channels() / 3] / 8 < to_beat) {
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

/// The fit scales the moments so that the largest has this many bits.
pub(crate) const MOMENT_BITS: u32 = 18;
/// A factor of the elimination has this many bits after the point. Times a moment, it then fits 31 bits in all but
/// contrived cases. In those it wraps, which only gives poor weights.
pub(crate) const FACTOR_BITS: u32 = 12;

/// Fits the weights by least squares. Each weight is rounded before the next is solved for, which can then make up for
/// it.
pub(crate) fn fit_weights(moments: &Moments) -> [i32; 4] {
    let mut rows = *moments;
    // The 1 draws the weight of a term that is nearly always 0 towards 0.
    (0..4).for_each(|i| rows[i][i] += 1);
    let largest = rows.as_flattened().iter().fold(0, |bits, moment| bits | moment.unsigned_abs());
    for moment in rows.as_flattened_mut() {
        *moment = *moment << (largest.leading_zeros() - 1) >> (31 - MOMENT_BITS);
    }
    for i in 0..3 {
        let pivot = rows[i];
        for j in i + 1..4 {
            let magnitude = (pivot[j].unsigned_abs() << FACTOR_BITS) / pivot[i].max(1) as u32;
            let factor = pivot[j].signum().wrapping_mul(magnitude as i32);
            for k in j..5 {
                rows[j][k] -= factor.wrapping_mul(pivot[k]) >> FACTOR_BITS;
            }
        }
    }
    let mut weights = [0; 4];
    for i in (0..4).rev() {
        let known: i32 = (i + 1..4).map(|j| rows[i][j] * weights[j]).sum();
        let (divisor, lowest) = (rows[i][i].max(1), LOWEST_WEIGHTS[i]);
        let halves = (2 * (8 * rows[i][4] - known) + (1 - 2 * lowest) * divisor).max(0);
        weights[i] = lowest + (halves as u32 / divisor as u32 / 2).min(15) as i32;
    }
    weights
}

/// Decides by the sums of the zigzagged residuals.
pub(crate) fn prefers_linear(median_sum: u32, linear_sum: u32) -> bool {
    linear_sum + WEIGHT_BITS < median_sum
}

/// A sum of residuals times these, in 1024ths, gives the lowest and the highest code that suit it.
pub(crate) const CODE_SCALES: [u32; 2] = [28, 33];

/// Guesses the best code for 16 zigzagged residuals with this sum. Near the boundary between two codes it keeps
/// the previous one, since a change costs bits.
#[inline]
pub(crate) fn likely_code(sum: u32, previous: u32, bits: u32) -> u32 {
    let [lowest, highest] =
        CODE_SCALES.map(|scale| (1 + bit_length(((sum + 8) * scale) >> 10)).min(bits - 1));
    if sum == 0 { 0 } else { previous.max(lowest).min(highest) }
}
