//! Decodes whole images.

use super::backend::{Decoder, Engine};
use crate::codec::lll;
use crate::codec::simd::Level;
use crate::container::Head;
use crate::cpu;
use crate::error::Result;
use crate::image::Image;
use crate::info::Info;
use crate::layout::{Layout, View};
use crate::limits::Limits;
use crate::magic::FileKind;
use crate::memory::zeroed_bytes;
use crate::reader::Reader;
use rayon::prelude::*;

/// Decodes a file on the CPU's threads, under the default [`Limits`].
///
/// It fails for a file that has several pages, or samples that an [`Image`] cannot hold.
/// [`decode_raster`](crate::decode_raster) takes those too.
pub fn decode(file: &[u8]) -> Result<Image> {
    Decoder::on_cpu(Level::best(), None).decode(file)
}

/// Reads what a file holds. Checks its header, length and index, but not its pixel data.
pub fn info(file: &[u8]) -> Result<Info> {
    if FileKind::of(file) == Some(FileKind::Lll) {
        return Ok(lll::parse(file, &Limits::NONE)?.0);
    }
    let reader = Reader::of_bytes(file, &Limits::NONE)?;
    if reader.only_image()?.is_none() {
        reader.check_directory()?;
    }
    Ok(reader.info())
}

/// Reads what a file holds, and how long it is, from its first bytes alone.
///
/// It needs the header and the metadata. If `start` is shorter, the error says how many bytes that takes. The
/// first 32 bytes always tell that number.
pub fn info_from_header(start: &[u8]) -> Result<Info> {
    Ok(Head::parse(start, &Limits::NONE)?.info())
}

impl Decoder {
    /// Verifies and decodes one file. Of a file with overviews, it decodes the full size.
    ///
    /// It fails for a file that has several pages, or samples that an [`Image`] cannot hold.
    /// [`Self::decode_raster`] takes those too.
    pub fn decode(&self, file: &[u8]) -> Result<Image> {
        match &self.engine {
            #[cfg(feature = "wgpu-31-bare")]
            Engine::Gpu { gpu, fallback: None } => gpu.decode(file),
            #[cfg(feature = "wgpu-31-bare")]
            Engine::Gpu { gpu, fallback: Some(fallback) } => {
                fallback.retry(gpu.decode(file), || self.decode_on_cpu(Level::best(), file))
            }
            Engine::Cpu { .. } | Engine::Reference => self.decode_on_cpu(self.cpu_level(), file),
        }
    }

    fn decode_on_cpu(&self, level: Level, file: &[u8]) -> Result<Image> {
        if FileKind::of(file) == Some(FileKind::Lll) {
            return lll::decode(file, &self.limits);
        }
        let reader = Reader::of_bytes(file, &self.limits)?;
        let (spec, pixel) = (reader.spec(), reader.spec().page_type()?);
        let bytes = self.limits.check_image(spec.width, spec.height, pixel)?;
        let pixels = match reader.only_image()? {
            Some(coded) if matches!(self.engine, Engine::Reference) => {
                cpu::decode_reference(&coded)?
            }
            Some(coded) => {
                cpu::verify(&coded)?;
                let mut pixels = zeroed_bytes(bytes)?;
                cpu::decode_into(level, &coded, &mut pixels, coded.header.row_bytes())?;
                pixels
            }
            None => {
                let layout = Layout::stored(spec.size_of(0), spec.bands, spec.element);
                let view = reader.open_view(&View::new(()), &layout, &self.limits)?;
                let mut pixels = zeroed_bytes(bytes)?;
                cpu::decode_view(level, &view, &layout.shape()?, &mut pixels)?;
                pixels
            }
        };
        spec.image_from(pixels)
    }

    /// [`Self::decode`] for async code.
    pub async fn decode_async(&self, file: &[u8]) -> Result<Image> {
        self.decode_batch_async(&[file]).await.remove(0)
    }

    /// Verifies and decodes files of any mix of sizes and types, giving a result for each in
    /// order. A bad file does not affect the others.
    pub fn decode_batch(&self, files: &[impl AsRef<[u8]> + Sync]) -> Vec<Result<Image>> {
        match &self.engine {
            #[cfg(feature = "wgpu-31-bare")]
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
        #[cfg(feature = "wgpu-31-bare")]
        if let Engine::Gpu { gpu, .. } = &self.engine {
            return self.retry_images(gpu.decode_batch_async(files).await, files);
        }
        self.decode_batch(files)
    }

    /// Lets the fallback, if there is one, retry the images that the GPU failed on.
    #[cfg(feature = "wgpu-31-bare")]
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
