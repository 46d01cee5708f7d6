//! A patch's samples, and their way to and from interleaved pixels.

use super::grid::{Grid, Rect};

/// Samples as `planes[channel][y][x]`. Rows may be longer than the image has pixels for them.
#[derive(Clone)]
pub(crate) struct Patch {
    pub planes: Vec<Vec<Vec<u32>>>,
}

impl Patch {
    /// Reads `rect` from `rows`, which start at its top, and widens it to `columns` by repeating
    /// its last column.
    pub fn load(grid: &Grid, rect: Rect, columns: usize, rows: &[u8]) -> Self {
        let size = grid.pixel_type.bytes_per_sample();
        let sample = |channel: usize, y: usize, x: usize| {
            let pixel = rect.left + x.min(rect.width - 1);
            let at = y * grid.row_bytes() + (pixel * grid.channels() + channel) * size;
            let high = if size == 2 { rows[at + 1] } else { 0 };
            u32::from(u16::from_le_bytes([rows[at], high]))
        };
        let row = |channel, y| (0..columns).map(|x| sample(channel, y, x)).collect();
        let plane = |channel| (0..rect.height).map(|y| row(channel, y)).collect();
        Self { planes: (0..grid.channels()).map(plane).collect() }
    }

    /// Writes the samples under `rect`, cut to the image's depth, to `rows`, which start at its top.
    pub fn store(&self, grid: &Grid, rect: Rect, rows: &mut [u8]) {
        let size = grid.pixel_type.bytes_per_sample();
        for (channel, plane) in self.planes.iter().enumerate() {
            for (y, row) in plane[..rect.height].iter().enumerate() {
                for (x, sample) in row[..rect.width].iter().enumerate() {
                    let pixel = rect.left + x;
                    let at = y * grid.row_bytes() + (pixel * grid.channels() + channel) * size;
                    let [low, high, ..] = (sample & grid.pixel_type.max_sample()).to_le_bytes();
                    rows[at] = low;
                    if size == 2 {
                        rows[at + 1] = high;
                    }
                }
            }
        }
    }

    pub fn map_samples(&mut self, change: impl Fn(u32) -> u32) {
        for sample in self.planes.iter_mut().flatten().flatten() {
            *sample = change(*sample);
        }
    }

    /// Makes red and blue differences from green. Half the range is added so that small
    /// differences of either sign are neighbours, and do not lie at the range's two ends.
    pub fn subtract_green(&mut self, bits: u32) {
        self.combine_with_green(bits, u32::wrapping_sub);
    }

    /// Undoes [`Self::subtract_green`]: adding half the range twice adds nothing.
    pub fn add_green(&mut self, bits: u32) {
        self.combine_with_green(bits, u32::wrapping_add);
    }

    fn combine_with_green(&mut self, bits: u32, combine: impl Fn(u32, u32) -> u32) {
        let [red, green, blue, ..] = &mut self.planes[..] else { unreachable!("a colour image") };
        for plane in [red, blue] {
            for (row, green) in plane.iter_mut().zip(&*green) {
                for (sample, green) in row.iter_mut().zip(green) {
                    *sample = combine(*sample, green + (1 << (bits - 1))) % (1 << bits);
                }
            }
        }
    }
}
