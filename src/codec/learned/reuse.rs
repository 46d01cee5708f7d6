//! Networks that serve many images. `encoder/reuse.rs` fits them.

use super::Network;
use crate::error::Result;
use crate::image::{Image, PixelType};
use crate::options::EncodeOptions;
use std::fmt;
use std::sync::Arc;

/// Networks for [`Mode::Learned`](crate::Mode::Learned) that were fitted to some images, so that images like them need no fit of their own.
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
    pub(crate) networks: Arc<[ReusedNetwork]>,
    /// The flag is set if the CPU takes over when the GPU fails.
    pub(crate) gpu: Option<(Arc<ImageCoder>, bool)>,
}

/// Encodes an image that is in host memory, as a `GpuEncoder` does.
pub(crate) type ImageCoder = dyn Fn(&Image<&[u8]>, &EncodeOptions) -> Result<Vec<u8>> + Send + Sync;

pub(crate) struct ReusedNetwork {
    pub pixel_type: PixelType,
    pub network: Arc<Network>,
    /// It saved this share of `dense` mode's bytes, on the images that it was fitted to.
    pub saving: f64,
}

impl Fit {
    /// Tells whether it has a network for images of this type. It has none if `dense` mode suited all that it was shown.
    pub fn has_network(&self, pixel_type: PixelType) -> bool {
        self.network_for(pixel_type).is_some()
    }

    pub(crate) fn network_for(&self, pixel_type: PixelType) -> Option<&ReusedNetwork> {
        self.networks.iter().find(|network| network.pixel_type == pixel_type)
    }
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
