//! The measurements behind `l3 bench`. The programs in `benches/` include these files too, so they use
//! nothing else of the `l3` program.
//!
//! Every time is a median, and the output of the timed work is compared with its source.

pub mod arrays;
pub mod breakdown;
pub mod charts;
pub mod gpu_clock;
pub mod images;
pub mod images_on_gpu;
pub mod learned;
pub mod measurement;
pub mod peers;
mod suite;
