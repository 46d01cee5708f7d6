//! Lets the test suite reach every instruction set, and the reference encoder. Not part of the
//! public API.

use crate::cpu::{self, Level};
use crate::{Decoder, EncodeOptions, Image, Result, reference};

/// An instruction set that the CPU codecs are compiled for.
#[derive(Clone, Copy, Debug)]
pub struct CpuLevel(Level);

/// Every level that this CPU has.
pub fn cpu_levels() -> Vec<CpuLevel> {
    let best = Level::new();
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    let levels = [
        best.as_sse2().map(Level::Sse2),
        best.as_sse4_2().map(Level::Sse4_2),
        best.as_avx2().map(Level::Avx2),
        best.as_avx512().map(Level::Avx512),
    ];
    #[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
    let levels = [Some(best)];
    levels.into_iter().flatten().map(CpuLevel).collect()
}

impl CpuLevel {
    /// A CPU decoder that uses this level.
    pub fn decoder(self) -> Decoder {
        Decoder::on_cpu(self.0, Some(format!("{:?}", self.0)))
    }

    /// [`crate::encode`] with this level.
    pub fn encode(self, image: &Image, options: &EncodeOptions) -> Result<Vec<u8>> {
        options.encode_with(image, &|header, ranks, row, rows| {
            cpu::encode_patch_row(self.0, header, ranks, row, rows)
        })
    }
}

/// [`crate::encode`] with the plain scalar encoder.
pub fn encode_by_reference(image: &Image, options: &EncodeOptions) -> Result<Vec<u8>> {
    options.encode_with(image, &reference::encode_patch_row)
}
