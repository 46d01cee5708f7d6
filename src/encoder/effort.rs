//! What each effort of `learned` mode means.

use crate::codec::learned::fit::Schedule;
use crate::codec::learned::{RankedPixels, SIZES, Shape};
use crate::options::EFFORTS;

const fn row(size: usize, steps: usize, blocks_per_step: usize, most_blocks: usize) -> Schedule {
    Schedule { size, steps, blocks_per_step, most_blocks }
}

/// Each takes about twice as long as the one before.
const SCHEDULES: [Schedule; 9] = [
    row(1, 400, 1, 400),
    row(1, 1000, 1, 1000),
    row(1, 1500, 2, 1200),
    row(1, 3000, 2, 1600),
    row(1, 6000, 2, 2000),
    row(2, 6000, 2, 3000),
    row(2, 8000, 4, 4000),
    row(3, 10000, 5, 6000),
    row(3, 20000, 8, 10000),
];

/// This fit only tells whether a real one is worth its time.
pub(super) const PILOT: Schedule = row(1, 200, 1, 100);

/// A network has at most one weight for this many bytes that `dense` takes. More would cost more than they gain.
const BYTES_PER_WEIGHT: usize = 30;

/// Gives the schedule for images that each take about this many bytes in `dense` mode.
pub(super) fn schedule(effort: u8, images: &[RankedPixels], dense_bytes: usize) -> Schedule {
    let most = SCHEDULES[usize::from(effort - EFFORTS.start())];
    let channels = images[0].grid.channels();
    let is_repaid =
        |&size: &usize| Shape { channels, size }.weight_count() * BYTES_PER_WEIGHT <= dense_bytes;
    let size = (*SIZES.start()..=most.size).rfind(is_repaid).unwrap_or(*SIZES.start());
    // Below half a million pixels the steps shrink, so that a folder of thumbnails does not take a second for each.
    let pixels: u64 = images.iter().map(RankedPixels::count).sum();
    let share = (pixels as f64 / 500_000.0).sqrt().min(1.0);
    Schedule { size, steps: ((most.steps as f64 * share) as usize).max(PILOT.steps), ..most }
}
