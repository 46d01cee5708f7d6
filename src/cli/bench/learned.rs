//! Measures `learned` mode. A fit takes so long that each image is encoded only once.

use super::images::{ImageBench, Timing};
use super::measurement::Measurement;
use anyhow::Result;
use l3_codec::gpu::GpuDecoder;
use l3_codec::{Backend, Decoder, EncodeOptions, Mode};
use std::time::Instant;

/// `l3 bench` fits networks to only this many images, since each takes about a second.
pub const MOST_FITTED: usize = 16;

/// Names the rows after the mode that was asked for, even if the first image turned out `dense`.
fn as_learned(measurement: Measurement) -> Measurement {
    Measurement { codec: Mode::Learned.to_string(), ..measurement }
}

impl ImageBench<'_> {
    /// Gives the files, and the measurement of encoding them. Decoding them is what checks them.
    pub fn encode_once(&self, options: &EncodeOptions) -> Result<(Vec<Vec<u8>>, Measurement)> {
        let started = Instant::now();
        let files = self.encode_all(options)?;
        let (seconds, batch) = (started.elapsed().as_secs_f64(), files.len());
        let timing = Timing { batch, bytes: self.raw_bytes(0..batch), seconds };
        let measurement = self.measurement(&Mode::Learned.to_string(), "encode", &files, timing);
        Ok((files, measurement))
    }

    /// Measures the default effort on each backend that is given, with the first few images.
    pub fn learned(
        &self,
        gpu: Option<&GpuDecoder>,
        cpu: Option<Backend>,
    ) -> Result<Vec<Measurement>> {
        let first = Self { images: &self.images[..self.images.len().min(MOST_FITTED)], ..*self };
        let (files, encode) = first.encode_once(&EncodeOptions::default().mode(Mode::Learned))?;
        let mut measurements = Vec::new();
        if let Some(gpu) = gpu {
            measurements.push(first.gpu_resident(gpu, &files)?);
            measurements.extend(first.gpu_transfers(gpu, &files)?);
        }
        if let Some(backend) = cpu {
            let decode = first.cpu_decode(&Decoder::new(backend)?, &files)?;
            measurements.extend([Measurement { backend, ..decode }, encode]);
        }
        Ok(measurements.into_iter().map(as_learned).collect())
    }
}
