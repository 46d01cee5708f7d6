//! Predicted patches: a predictor for each plane, then Rice codes. They suit photographs.

use crate::codec::bits::{BitReader, BitWriter, Damaged, signed, unzigzag, zigzag};
use crate::codec::dense::syntax::{
    FIRST_CODE, GROUP, Head, Header, Opening, PATCH_WIDTH, Predictor, ROUNDING, meaning,
    plane_order,
};
use crate::codec::dense::tuning;
use crate::codec::patch::Patch;

type Row = [i32; PATCH_WIDTH];

impl Predictor {
    fn predict(self, north: i32, terms: [i32; 4]) -> i32 {
        let [west, north_west, ..] = terms;
        north
            + match self {
                Self::Median => (west - north_west).clamp(west.min(0), west.max(0)),
                Self::Linear(weights) => {
                    let sum: i32 = weights.iter().zip(terms).map(|(w, term)| w * term).sum();
                    (sum + ROUNDING) >> 3
                }
            }
    }

    /// The first row has only the west to go by.
    fn in_row(self, y: usize) -> Self {
        if y == 0 { Self::Median } else { self }
    }
}

/// Gives what a predictor weighs. The first three are west, northwest and northeast, each minus north, or 0
/// outside the patch. The fourth is the residual of the same pixel in the previous plane.
fn terms(above: &Row, row: &Row, earlier: &Row, x: usize) -> [i32; 4] {
    let [west, north_west] = if x > 0 { [row[x - 1], above[x - 1]] } else { [above[x]; 2] };
    let north_east = above[(x + 1).min(PATCH_WIDTH - 1)];
    [west - above[x], north_west - above[x], north_east - above[x], earlier[x]]
}

/// Picks a plane's predictor and gives its residuals. `rows` starts with the row above the patch.
fn predict_plane(rows: &[Row], earlier: &[Row], bits: u32) -> (Predictor, Vec<Row>) {
    let terms_at = |y: usize, x: usize| terms(&rows[y], &rows[y + 1], &earlier[y], x);
    let residuals = |predictor: Predictor| -> Vec<Row> {
        let residual = |y: usize, x: usize| {
            let prediction = predictor.in_row(y).predict(rows[y][x], terms_at(y, x));
            signed((rows[y + 1][x] - prediction) as u32, bits)
        };
        (0..earlier.len()).map(|y| std::array::from_fn(|x| residual(y, x))).collect()
    };
    let mut moments = tuning::Moments::default();
    for y in (1..earlier.len()).step_by(2) {
        for (x, north) in rows[y].iter().enumerate() {
            let [a, b, c, d] = terms_at(y, x);
            let values = [a, b, c, d, rows[y + 1][x] - north];
            let values =
                values.map(|value| value.clamp(-tuning::LARGEST_TERM, tuning::LARGEST_TERM));
            for i in 0..4 {
                for j in i..5 {
                    moments[i][j] += values[i] * values[j];
                }
            }
        }
    }
    let [median, linear] = [Predictor::Median, Predictor::Linear(tuning::fit_weights(&moments))]
        .map(|predictor| (predictor, residuals(predictor)));
    let total = |rows: &[Row]| rows.as_flattened().iter().copied().map(zigzag).sum();
    if tuning::prefers_linear(total(&median.1), total(&linear.1)) { linear } else { median }
}

/// The code of one or two groups of zigzagged residuals.
fn choose_code(groups: &[[u32; GROUP]], previous: u32, bits: u32) -> u32 {
    let sum = groups.as_flattened().iter().sum::<u32>() * (2 / groups.len() as u32);
    let fits = |&code: &u32| {
        let (is_rice, k) = meaning(code, bits);
        !is_rice || groups.iter().all(|group| group.iter().map(|z| (z >> k) + 1).sum::<u32>() <= 32)
    };
    (tuning::likely_code(sum, previous, bits)..).find(fits).expect("the last code always fits")
}

pub(super) fn encode(header: &Header, opening: Opening, patch: &Patch) -> Vec<u8> {
    let (bits, height) = (header.pixel_type.coded_bits(), patch.planes[0].len());
    let mut predictors = [Predictor::Median; 4];
    let mut planes: Vec<Vec<Row>> = Vec::new();
    for (predictor, &channel) in predictors.iter_mut().zip(plane_order(header.channels())) {
        let mut rows = vec![[opening.above(header)[channel].into(); PATCH_WIDTH]];
        rows.extend(patch.planes[channel].iter().map(|row| std::array::from_fn(|x| row[x] as i32)));
        let earlier = planes.last().cloned().unwrap_or(vec![Row::default(); height]);
        let residuals;
        (*predictor, residuals) = predict_plane(&rows, &earlier, bits);
        planes.push(residuals);
    }

    let (mut unary, mut low) = (Vec::new(), BitWriter::default());
    let mut codes = [[FIRST_CODE; 2]; 4];
    for y in 0..height {
        for (plane, codes) in planes.iter().zip(&mut codes) {
            let group = |y: usize, half: usize| -> [u32; GROUP] {
                std::array::from_fn(|x| zigzag(plane[y][half * GROUP + x]))
            };
            if y % 2 == 0 {
                for (half, code) in codes.iter_mut().enumerate() {
                    let groups: Vec<_> = (y..height.min(y + 2)).map(|y| group(y, half)).collect();
                    let previous = std::mem::replace(code, choose_code(&groups, *code, bits));
                    unary.push(zigzag(signed(code.wrapping_sub(previous), bits.ilog2())));
                }
            }
            for (half, &code) in codes.iter().enumerate() {
                let (is_rice, k) = meaning(code, bits);
                for number in group(y, half) {
                    if is_rice {
                        unary.push(number >> k);
                    }
                    low.put(number % (1 << k), k);
                }
            }
        }
    }
    let low = low.finish();
    let mut stream = BitWriter::default();
    Head { opening, low_bytes: low.len(), predictors }.put(&mut stream, header);
    for zeros in unary {
        stream.put_unary(zeros);
    }
    [stream.finish(), low].concat()
}

/// Reads a group's residuals.
fn take_group(
    unary: &mut BitReader,
    low: &mut BitReader,
    code: u32,
    bits: u32,
    residuals: &mut [i32],
) -> Result<(), Damaged> {
    let (is_rice, k) = meaning(code, bits);
    let start = unary.position;
    for residual in residuals {
        let quotient = if is_rice { unary.take_unary(31)? } else { 0 };
        let number = quotient << k | low.take(k);
        if unary.position - start > 32 || number >> bits != 0 {
            return Err(Damaged);
        }
        *residual = unzigzag(number);
    }
    Ok(())
}

pub(super) fn decode(header: &Header, height: usize, stream: &[u8]) -> Result<Patch, Damaged> {
    let bits = header.pixel_type.coded_bits();
    let mut unary = BitReader::new(stream);
    let Head { opening, low_bytes, predictors } = Head::take(&mut unary, header);
    let low_at = stream.len().checked_sub(low_bytes).ok_or(Damaged)?;
    let mut low = BitReader::new(&stream[low_at..]);

    let mut patch = Patch { planes: vec![Vec::new(); header.channels()] };
    let mut above = opening.above(header).map(|sample| [i32::from(sample); PATCH_WIDTH]);
    let mut codes = [[FIRST_CODE; 2]; 4];
    for y in 0..height {
        let mut earlier = Row::default();
        for (plane, &channel) in plane_order(header.channels()).iter().enumerate() {
            if y % 2 == 0 {
                for code in &mut codes[plane] {
                    *code = code.wrapping_add_signed(unzigzag(unary.take_unary(bits - 1)?)) % bits;
                }
            }
            let mut residuals = Row::default();
            for (group, code) in residuals.chunks_mut(GROUP).zip(codes[plane]) {
                take_group(&mut unary, &mut low, code, bits, group)?;
            }
            let mut row = Row::default();
            for x in 0..PATCH_WIDTH {
                let terms = terms(&above[channel], &row, &earlier, x);
                let prediction = predictors[plane].in_row(y).predict(above[channel][x], terms);
                row[x] = (prediction + residuals[x]).rem_euclid(1 << bits);
            }
            patch.planes[channel].push(row.iter().map(|&sample| sample as u32).collect());
            (above[channel], earlier) = (row, residuals);
        }
    }
    if unary.position.div_ceil(8) != low_at {
        return Err(Damaged);
    }
    if opening.subtract_green {
        patch.add_green(bits);
    }
    low.finish()?;
    Ok(patch)
}
