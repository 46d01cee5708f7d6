//! One row of a benchmark's table, and how the host is timed for it.

use anyhow::Result;
use l3_codec::Backend;
use std::fmt;
use std::time::{Duration, Instant};

/// The size and speed of one operation of one codec.
pub struct Measurement {
    /// The name of a mode or of another codec, such as `paeth` or `png`.
    pub codec: String,
    /// Such a name as `decode` or `encode`, with `upload+` or `+download` if transfers are timed too.
    pub operation: &'static str,
    pub backend: Backend,
    /// The number of host threads at work, which is 0 if only the GPU was timed.
    pub threads: usize,
    /// The number of images or arrays in one call.
    pub batch: usize,
    /// The coded size divided by the raw size.
    pub size: f64,
    /// The number of raw bytes in one call.
    pub bytes: f64,
    /// The time of one call.
    pub seconds: f64,
    /// The clock that was read: `wall` or `gpu-timestamps`.
    pub clock: &'static str,
}

impl Measurement {
    /// These column titles go above the lines that `Display` writes.
    pub const HEADING: &str =
        "codec       operation               backend   threads  batch   size      GB/s     ms/call";

    /// Returns the speed in units of 10^9 raw bytes a second.
    pub fn gb_per_s(&self) -> f64 {
        self.bytes / self.seconds / 1e9
    }
}

impl fmt::Display for Measurement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { codec, operation, backend, threads, batch, size, .. } = self;
        let (speed, milliseconds) = (self.gb_per_s(), 1e3 * self.seconds);
        write!(
            formatter,
            "{codec:<11} {operation:<23} {backend:<9} {threads:>7} {batch:>6} {size:>6.3} \
             {speed:>9.3} {milliseconds:>11.3}"
        )
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Returns the median time of `work`. It is repeated for half a second and at least three times, but no
/// repeat starts after three seconds.
pub fn median_seconds(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    let mut times = Vec::new();
    while started.elapsed() < Duration::from_millis(if times.len() < 3 { 3000 } else { 500 }) {
        let start = Instant::now();
        work()?;
        times.push(start.elapsed().as_secs_f64());
    }
    Ok(median(times))
}

/// Takes the same measurements in turn several times, and gives the median of each. On a machine that is shared, that
/// keeps a slow spell from favouring one of them.
#[allow(dead_code, reason = "only `cargo bench` has the time for it")]
pub fn median_of_rounds(round: impl Fn() -> Result<Vec<Measurement>>) -> Result<Vec<Measurement>> {
    let rounds = (0..9).map(|_| round()).collect::<Result<Vec<_>>>()?;
    let seconds_of = |row: usize| median(rounds.iter().map(|round| round[row].seconds).collect());
    let with_median = |(row, first): (usize, &Measurement)| Measurement {
        seconds: seconds_of(row),
        codec: first.codec.clone(),
        ..*first
    };
    Ok(rounds[0].iter().enumerate().map(with_median).collect())
}
