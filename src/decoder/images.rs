//! Decodes whole images.

use super::backend::{Decoder, Engine};
use crate::codec::lll;
use crate::codec::simd::Level;
use crate::container::ImageFile;
use crate::cpu;
use crate::error::Result;
use crate::image::Image;
use crate::info::Info;
use crate::limits::Limits;
use rayon::prelude::*;

/// Decodes a file on the CPU's threads, under the default [`Limits`].
pub fn decode(file: &[u8]) -> Result<Image> {
    Decoder::on_cpu(Level::best(), None).decode(file)
}

/// Reads what a file holds. Checks its header, length and index, but not its pixel data.
pub fn info(file: &[u8]) -> Result<Info> {
    info_within(file, &Limits::NONE)
}

pub(crate) fn info_within(file: &[u8], limits: &Limits) -> Result<Info> {
    ImageFile::parse(file, limits)?.info(limits)
}

impl Decoder {
    /// Verifies and decodes one file.
    pub fn decode(&self, file: &[u8]) -> Result<Image> {
        match &self.engine {
            #[cfg(feature = "gpu")]
            Engine::Gpu { gpu, fallback: None } => gpu.decode(file),
            #[cfg(feature = "gpu")]
            Engine::Gpu { gpu, fallback: Some(fallback) } => {
                fallback.retry(gpu.decode(file), || self.decode_on_cpu(Level::best(), file))
            }
            Engine::Cpu { level, .. } => self.decode_on_cpu(*level, file),
            Engine::Reference => match ImageFile::parse(file, &self.limits)? {
                ImageFile::L3(coded) => cpu::decode_reference(&coded),
                ImageFile::Lll(file) => lll::decode(file, &self.limits),
            },
        }
    }

    fn decode_on_cpu(&self, level: Level, file: &[u8]) -> Result<Image> {
        match ImageFile::parse(file, &self.limits)? {
            ImageFile::L3(coded) => cpu::decode(level, &coded),
            ImageFile::Lll(file) => lll::decode(file, &self.limits),
        }
    }

    /// [`Self::decode`] for async code.
    pub async fn decode_async(&self, file: &[u8]) -> Result<Image> {
        self.decode_batch_async(&[file]).await.remove(0)
    }

    /// Verifies and decodes files of any mix of sizes and types, giving a result for each in
    /// order. A bad file does not affect the others.
    pub fn decode_batch(&self, files: &[impl AsRef<[u8]> + Sync]) -> Vec<Result<Image>> {
        match &self.engine {
            #[cfg(feature = "gpu")]
            Engine::Gpu { gpu, .. } => self.retry_images(gpu.decode_batch(files), files),
            Engine::Cpu { .. } => files.par_iter().map(|file| self.decode(file.as_ref())).collect(),
            Engine::Reference => files.iter().map(|file| self.decode(file.as_ref())).collect(),
        }
    }

    /// [`Self::decode_batch`] for async code, on any executor.
    ///
    /// It yields while the GPU works. The CPU's share (checksums and copies, or all of the work on
    /// a CPU backend) is done while the future is polled.
    pub async fn decode_batch_async(
        &self,
        files: &[impl AsRef<[u8]> + Sync],
    ) -> Vec<Result<Image>> {
        #[cfg(feature = "gpu")]
        if let Engine::Gpu { gpu, .. } = &self.engine {
            return self.retry_images(gpu.decode_batch_async(files).await, files);
        }
        self.decode_batch(files)
    }

    /// Lets the fallback, if there is one, retry the images that the GPU failed on.
    #[cfg(feature = "gpu")]
    fn retry_images(
        &self,
        images: Vec<Result<Image>>,
        files: &[impl AsRef<[u8]>],
    ) -> Vec<Result<Image>> {
        let Engine::Gpu { fallback: Some(fallback), .. } = &self.engine else { return images };
        let mut results = Vec::new();
        for (image, file) in images.into_iter().zip(files) {
            results
                .push(fallback.retry(image, || self.decode_on_cpu(Level::best(), file.as_ref())));
        }
        results
    }
}
