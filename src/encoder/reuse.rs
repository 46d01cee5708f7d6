//! Networks that are fitted once, and used for many images.

use super::effort::schedule;
use super::learned::Candidate;
use crate::codec::learned::Network;
use crate::codec::learned::fit::{Schedule, fit};
use crate::codec::simd::Level;
use crate::decoder::Backend;
use crate::error::{ErrorKind, Result};
use crate::image::{Image, PixelType};
use crate::mode::Mode;
use crate::options::EncodeOptions;
use rayon::prelude::*;
use std::fmt;
use std::sync::Arc;

/// Networks for [`Mode::Learned`] that were fitted to some images, so that images like them need no fit of their own.
///
/// Pass it to [`EncodeOptions::reuse`]. Each file still carries its network, and decodes without this. Clones are cheap.
///
/// ```no_run
/// # fn pack(frames: &[l3_codec::Image]) -> l3_codec::Result<()> {
/// use l3_codec::{Backend, EncodeOptions, Fit, Mode};
///
/// let options = EncodeOptions::default().mode(Mode::Learned);
/// let fit = Fit::new(&frames[..16], &options)?.backend(Backend::Auto)?;
/// let options = options.reuse(&fit);
/// for frame in frames {
///     let file = l3_codec::encode(frame, &options)?;
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Fit {
    networks: Arc<[ReusedNetwork]>,
    /// The flag is set if the CPU takes over when the GPU fails.
    gpu: Option<(Arc<ImageCoder>, bool)>,
}

/// Encodes an image that is in host memory, as a `GpuEncoder` does.
pub(crate) type ImageCoder = dyn Fn(&Image<&[u8]>, &EncodeOptions) -> Result<Vec<u8>> + Send + Sync;

pub(crate) struct ReusedNetwork {
    pixel_type: PixelType,
    pub network: Arc<Network>,
    /// It saved this share of `dense` mode's bytes, on the images that it was fitted to.
    pub saving: f64,
}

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

    /// Tells whether it has a network for images of this type. It has none if `dense` mode suited all that it was shown.
    pub fn has_network(&self, pixel_type: PixelType) -> bool {
        self.network_for(pixel_type).is_some()
    }

    pub(crate) fn network_for(&self, pixel_type: PixelType) -> Option<&ReusedNetwork> {
        self.networks.iter().find(|network| network.pixel_type == pixel_type)
    }

    /// Gives nothing if the CPU is to code the image.
    pub(super) fn code_on_gpu(&self, image: &Image<&[u8]>) -> Result<Option<Vec<u8>>> {
        let Some((coder, falls_back)) = &self.gpu else { return Ok(None) };
        match coder(image, &EncodeOptions::default().mode(Mode::Learned).reuse(self)) {
            Err(cause)
                if *falls_back && matches!(cause.kind(), ErrorKind::Gpu | ErrorKind::TooLarge) =>
            {
                log::warn!("encoding on the CPU: {cause}");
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
    Err(crate::error::Error::new(ErrorKind::Gpu, cause))
}

/// Two fits are equal if one is a clone of the other.
impl PartialEq for Fit {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.networks, &other.networks)
    }
}

impl Eq for Fit {}

// Nothing in it changes, except for a GPU's spare buffers, which are under locks.
impl std::panic::UnwindSafe for Fit {}
impl std::panic::RefUnwindSafe for Fit {}

impl fmt::Debug for Fit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let types: Vec<_> = self.networks.iter().map(|network| network.pixel_type).collect();
        formatter.debug_struct("Fit").field("pixel_types", &types).finish_non_exhaustive()
    }
}
