//! Fits networks once for many images, and chooses where they run.

use super::effort::schedule;
use super::learned::Candidate;
use crate::codec::learned::fit::{Schedule, fit};
use crate::codec::learned::reuse::{Fit, ImageCoder, ReusedNetwork};
use crate::codec::simd::Level;
use crate::decoder::Backend;
use crate::error::Result;
use crate::image::Image;
use crate::mode::Mode;
use crate::options::EncodeOptions;
use rayon::prelude::*;
use std::sync::Arc;

impl Fit {
    /// Fits a network for each pixel type among the images, with the options' effort. A dozen images from all over a
    /// dataset are enough. Those that suit `dense` mode better, such as masks, are passed over.
    pub fn new(images: &[Image<impl AsRef<[u8]>>], options: &EncodeOptions) -> Result<Self> {
        options.check_effort()?;
        Self::of_lent(&images.iter().map(Image::lent).collect::<Vec<_>>(), options)
    }

    fn of_lent(images: &[Image<&[u8]>], options: &EncodeOptions) -> Result<Self> {
        let worthy = |image| {
            options.report(0)?;
            let candidate = Candidate::new(Level::best(), image)?;
            Ok(candidate.is_worth_a_fit()?.then_some(candidate))
        };
        let mut rest: Vec<_> = images
            .par_iter()
            .filter_map(|image| worthy(image).transpose())
            .collect::<Result<_>>()?;
        let mut networks = Vec::new();
        while let Some(pixel_type) = rest.first().map(|first| first.pixels().grid.pixel_type) {
            let alike: Vec<_> =
                rest.extract_if(.., |other| other.pixels().grid.pixel_type == pixel_type).collect();
            let pixels: Vec<_> = alike.iter().map(Candidate::pixels).collect();
            let mean_bytes = alike.iter().map(Candidate::dense_bytes).sum::<usize>() / alike.len();
            let for_one = schedule(options.effort, &pixels, mean_bytes);
            // It serves many images, so it is worth a longer fit.
            let schedule = Schedule { steps: 2 * for_one.steps, ..for_one };
            let network = Arc::new(fit(&pixels, schedule, &mut || options.report(0))?.network);
            let saving_on = |candidate: &Candidate| {
                Ok(candidate.saving(&candidate.code_quietly(
                    Level::best(),
                    network.clone(),
                    options,
                )?))
            };
            let mut savings = alike.iter().map(saving_on).collect::<Result<Vec<_>>>()?;
            savings.sort_by(f64::total_cmp);
            let saving = savings[savings.len() / 2];
            if saving > 0.0 {
                networks.push(ReusedNetwork { pixel_type, network, saving });
            }
        }
        Ok(Self { networks: networks.into(), gpu: None })
    }

    /// Sets where [`encode`](crate::encode) runs these networks, which is the CPU at first. The files are the same.
    ///
    /// [`Backend::Auto`] takes a hardware GPU if there is one, and the CPU if that fails. Only [`Backend::Gpu`] can fail.
    pub fn backend(self, backend: Backend) -> Result<Self> {
        let gpu = match backend {
            Backend::Gpu => Some((open_gpu(true)?, false)),
            Backend::Auto if !self.networks.is_empty() => {
                let opened =
                    open_gpu(false).inspect_err(|cause| log::info!("encoding on the CPU: {cause}"));
                opened.ok().map(|coder| (coder, true))
            }
            _ => None,
        };
        Ok(Self { gpu, ..self })
    }

    /// Gives nothing if the CPU is to code the image.
    pub(super) fn code_on_gpu(&self, image: &Image<&[u8]>) -> Result<Option<Vec<u8>>> {
        let Some((coder, falls_back)) = &self.gpu else { return Ok(None) };
        match coder(image, &EncodeOptions::default().mode(Mode::Learned).reuse(self)) {
            Err(cause) if *falls_back && cause.is_particular_to_the_gpu() => {
                log::info!("encoding on the CPU: {cause}");
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}

#[cfg(all(feature = "wgpu-31-bare", not(target_family = "wasm")))]
fn open_gpu(allows_software: bool) -> Result<Arc<ImageCoder>> {
    use crate::gpu::{GpuEncoder, block_on, device, encode};
    let (device, queue) = block_on(device::adapter::open(allows_software))??;
    let gpu = GpuEncoder::from_device(device, queue);
    Ok(Arc::new(move |image, options| encode::bands::encode_image(&gpu.context, image, options)))
}

#[cfg(not(all(feature = "wgpu-31-bare", not(target_family = "wasm"))))]
fn open_gpu(_: bool) -> Result<Arc<ImageCoder>> {
    let cause = "l3-codec was built without its `gpu` feature, or for a browser";
    Err(crate::error::Error::gpu(cause))
}
