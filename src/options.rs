//! What an image encoder is asked for.

use crate::codec::learned::{Fit, Network};
use crate::error::{Error, ErrorKind, Result};
use crate::image::PixelType;
use crate::mode::Mode;
use std::fmt;
use std::ops::{ControlFlow, RangeInclusive};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

pub(crate) const EFFORTS: RangeInclusive<u8> = 1..=9;
const DEFAULT_EFFORT: u8 = 5;

/// How to encode. Every choice keeps every sample.
///
/// ```
/// use l3_codec::{EncodeOptions, Image, Mode, PixelType};
///
/// let image = Image::new(64, 64, PixelType::GRAY16, vec![1; 64 * 64 * 2])?;
/// let file = l3_codec::encode(&image, &EncodeOptions::default().mode(Mode::Paeth).patch_size(64))?;
/// let info = l3_codec::info(&file)?;
/// assert_eq!((info.mode, info.patch_width), (Mode::Paeth, 64));
/// # Ok::<(), l3_codec::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EncodeOptions {
    pub(crate) mode: Mode,
    pub(crate) patch_size: u32,
    pub(crate) color_transform: bool,
    pub(crate) overviews: Option<Downsampling>,
    pub(crate) effort: u8,
    pub(crate) fit: Option<Fit>,
    /// If it is set, `learned` mode makes up a network from it, and fits none.
    pub(crate) network_seed: Option<u64>,
    pub(crate) listener: Option<Listener>,
}

/// The function that an option named `progress` was given. Two are equal if one is a clone of the other.
#[derive(Clone)]
pub(crate) struct Listener(Arc<AssertUnwindSafe<Box<Listen>>>);

type Listen = dyn Fn(u64) -> ControlFlow<()> + Send + Sync;

impl Listener {
    pub fn new(listen: impl Fn(u64) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        Self(Arc::new(AssertUnwindSafe(Box::new(listen))))
    }

    /// Passes on this many bytes of progress, and fails if the listener asks to stop.
    pub fn report(&self, bytes: u64) -> Result<()> {
        match (self.0)(bytes) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(Error::new(ErrorKind::Stopped, "stopped")),
        }
    }
}

impl PartialEq for Listener {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Listener {}

impl fmt::Debug for Listener {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Listener")
    }
}

/// How a pixel of an overview is made from the 2x2 pixels under it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Downsampling {
    /// Their mean, band by band, rounded to the nearest. NaNs are left out of it. Palette images, whose indices
    /// have no mean, are downsampled as with `Nearest`.
    Mean,
    /// The top left one. It suits labels, and data that marks gaps with a special number.
    Nearest,
}

impl Default for EncodeOptions {
    fn default() -> Self {
        Self {
            mode: Mode::default(),
            patch_size: 32,
            color_transform: true,
            overviews: None,
            effort: DEFAULT_EFFORT,
            fit: None,
            network_seed: None,
            listener: None,
        }
    }
}

impl EncodeOptions {
    /// Sets how patches are coded: [`Mode::Dense`] by default.
    #[must_use]
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// Sets the side of a [`Mode::Paeth`] patch: 32 (the default), 64 or 128.
    #[must_use]
    pub fn patch_size(mut self, side: u32) -> Self {
        self.patch_size = side;
        self
    }

    /// Sets whether [`Mode::Paeth`] codes red and blue as differences from green. On by default.
    #[must_use]
    pub fn color_transform(mut self, enabled: bool) -> Self {
        self.color_transform = enabled;
        self
    }

    /// Adds overviews down to 1x1, which make a file about a third larger. Each has half the width and height of
    /// the level before it, rounded down, as a texture's mip levels do.
    ///
    /// Overviews that a raster brings with it are always stored, and the added ones go on from the smallest.
    #[must_use]
    pub fn overviews(mut self, downsampling: Downsampling) -> Self {
        self.overviews = Some(downsampling);
        self
    }

    /// Sets how long [`Mode::Learned`] fits its network: from 1 to 9, and 5 by default. Each level takes about twice as long
    /// as the one before. Efforts 6 and 7 fit a larger network, and 8 and 9 a still larger one. Those decode more slowly.
    #[must_use]
    pub fn effort(mut self, effort: u8) -> Self {
        self.effort = effort;
        self
    }

    /// Makes [`Mode::Learned`] try the networks of a fit first. An image that they do not suit still gets its own.
    #[must_use]
    pub fn reuse(mut self, fit: &Fit) -> Self {
        self.fit = Some(fit.clone());
        self
    }

    /// Sets a function that [`Mode::Learned`] calls many times a second, from any thread. The other modes never call it.
    ///
    /// It gets the work that was done since the last call, as a number of bytes. These add up to about the image's
    /// decoded size, and are all 0 during [`Fit::new`]. Returning `Break` stops the work with [`ErrorKind::Stopped`].
    #[must_use]
    pub fn progress(
        mut self,
        listener: impl Fn(u64) -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Self {
        self.listener = Some(Listener::new(listener));
        self
    }

    /// Asks for `learned` mode with a network that is made up, for when only the kind of file matters and not its size.
    pub(crate) fn arbitrary_network(self, seed: u64) -> Self {
        Self { mode: Mode::Learned, network_seed: Some(seed), ..self }
    }

    pub(crate) fn check_effort(&self) -> Result<()> {
        if !EFFORTS.contains(&self.effort) {
            let (least, most) = EFFORTS.into_inner();
            return Err(Error::invalid(format!(
                "the effort is {least} to {most}, not {}",
                self.effort
            )));
        }
        Ok(())
    }

    /// Gives the network for an encoder that cannot fit one.
    pub(crate) fn given_network(&self, pixel_type: PixelType) -> Result<Arc<Network>> {
        match (self.network_seed, self.fit.as_ref().map(|fit| fit.network_for(pixel_type))) {
            (Some(seed), _) => Ok(Arc::new(Network::arbitrary(pixel_type.channels().into(), seed))),
            (_, Some(Some(reused))) => Ok(reused.network.clone()),
            (_, Some(None)) => Err(Error::invalid(format!(
                "the fit has no network for {pixel_type} images; use dense mode"
            ))),
            (_, None) => Err(Error::unsupported(
                "the GPU cannot fit a network for learned mode; give the options a `Fit` to reuse",
            )),
        }
    }

    /// Tells the listener of work that was done, and fails if it asks to stop.
    pub(crate) fn report(&self, bytes: u64) -> Result<()> {
        self.listener.as_ref().map_or(Ok(()), |listener| listener.report(bytes))
    }
}
