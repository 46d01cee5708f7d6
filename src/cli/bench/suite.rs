//! The full set of measurements on images that `l3 bench` makes.

use super::images::{ImageBench, QUICK_MODES};
use super::measurement::Measurement;
use super::peers::Peer;
use anyhow::Result;
use l3_codec::gpu::GpuDecoder;
use l3_codec::{Backend, EncodeOptions};

impl ImageBench<'_> {
    /// Measures every mode on each backend that is given, and then the other codecs.
    pub fn run(&self, gpu: Option<&GpuDecoder>, cpu: Option<Backend>) -> Result<Vec<Measurement>> {
        let mut measurements = Vec::new();
        for mode in QUICK_MODES {
            let options = EncodeOptions::default().mode(mode);
            if let Some(gpu) = gpu {
                let files = self.encode_all(&options)?;
                measurements.push(self.gpu_resident(gpu, &files)?);
                measurements.extend(self.gpu_transfers(gpu, &files)?);
            }
            if let Some(backend) = cpu {
                measurements.extend(self.cpu(backend, &options)?);
            }
        }
        // `paeth` comes first, for scripts that take the first row of this kind.
        for mode in QUICK_MODES.into_iter().rev() {
            if let Some(gpu) = gpu {
                measurements.extend(self.gpu_encode(
                    gpu,
                    &EncodeOptions::default().mode(mode),
                    false,
                )?);
            }
        }
        measurements.extend(self.learned(gpu, cpu)?);
        for peer in Peer::ALL {
            measurements.extend(self.peer_decode(peer)?);
            measurements.extend(self.peer_encode(peer)?);
        }
        Ok(measurements)
    }
}
