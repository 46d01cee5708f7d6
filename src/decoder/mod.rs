//! Decoding to host memory, and the choice of a backend for it.

mod arrays;
#[cfg(feature = "gpu")]
mod fallback;

use crate::codec::lll;
use crate::codec::simd::Level;
use crate::container::ImageFile;
use crate::cpu;
use crate::error::{Error, Result};
#[cfg(feature = "gpu")]
use crate::gpu::{self, GpuDecoder};
use crate::image::Image;
use crate::info::Info;
use crate::layout::{Layout, Shape, View};
use crate::limits::Limits;
use crate::memory::zeroed_bytes;
use rayon::prelude::*;
use std::fmt;

/// With more threads than this, the CPU decodes sooner than a GPU can fetch the coded bytes and send
/// back the pixels.
#[cfg(feature = "gpu")]
const THREADS_THAT_A_GPU_BEATS: usize = 4;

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

/// Where decoding runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// What reaches host memory soonest. That is the CPU, unless it has at most four threads and
    /// there is a hardware GPU; if the GPU then fails, the CPU takes over.
    #[default]
    Auto,
    /// A wgpu adapter, a software one included. Never falls back.
    Gpu,
    /// The CPU's vector instructions, on the current [rayon](https://docs.rs/rayon) pool.
    Cpu,
    /// The plain scalar decoder that the others are tested against.
    Reference,
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Auto => "auto",
            Self::Gpu => "gpu",
            Self::Cpu => "cpu",
            Self::Reference => "reference",
        })
    }
}

#[derive(Debug)]
enum Engine {
    #[cfg(feature = "gpu")]
    Gpu {
        gpu: Box<GpuDecoder>,
        fallback: Option<fallback::Fallback>,
    },
    Cpu {
        level: Level,
        why: Option<String>,
    },
    Reference,
}

/// Decodes files to host memory. Make one and reuse it, from any number of threads.
///
/// It displays as where it runs and, if [`Backend::Auto`] passed over the GPU or had to leave it, why.
#[derive(Debug)]
pub struct Decoder {
    engine: Engine,
    pub(crate) limits: Limits,
}

impl Decoder {
    /// Opens a backend. Only [`Backend::Gpu`] can fail.
    pub fn new(backend: Backend) -> Result<Self> {
        match backend {
            Backend::Cpu => Ok(Self::on_cpu(Level::best(), None)),
            Backend::Reference => Ok(Self { engine: Engine::Reference, limits: Limits::default() }),
            #[cfg(feature = "gpu")]
            Backend::Auto | Backend::Gpu => gpu::block_on(Self::new_async(backend))
                .unwrap_or_else(|cause| Self::without_gpu(backend, cause)),
            #[cfg(not(feature = "gpu"))]
            Backend::Auto | Backend::Gpu => {
                let cause = "l3-codec was built without its `gpu` feature";
                Self::without_gpu(backend, Error::new(crate::ErrorKind::Gpu, cause))
            }
        }
    }

    /// [`Self::new`] for async code.
    pub async fn new_async(backend: Backend) -> Result<Self> {
        #[cfg(feature = "gpu")]
        if let Backend::Auto | Backend::Gpu = backend {
            let (is_auto, threads) = (backend == Backend::Auto, rayon::current_num_threads());
            if is_auto && threads > THREADS_THAT_A_GPU_BEATS {
                let why = format!("{threads} threads reach host memory sooner than a GPU");
                return Ok(Self::on_cpu(Level::best(), Some(why)));
            }
            if is_auto && cfg!(target_family = "wasm") {
                let why = "in a browser, only async calls could use a GPU".into();
                return Ok(Self::on_cpu(Level::best(), Some(why)));
            }
            return match GpuDecoder::open_best(!is_auto).await {
                Ok(gpu) => Ok(Self::on_gpu(gpu, is_auto)),
                Err(error) => Self::without_gpu(backend, error),
            };
        }
        Self::new(backend)
    }

    pub(crate) fn on_cpu(level: Level, why: Option<String>) -> Self {
        Self { engine: Engine::Cpu { level, why }, limits: Limits::default() }
    }

    #[cfg(feature = "gpu")]
    pub(crate) fn on_gpu(gpu: GpuDecoder, falls_back: bool) -> Self {
        let fallback = falls_back.then(Default::default);
        Self { engine: Engine::Gpu { gpu: Box::new(gpu), fallback }, limits: Limits::default() }
    }

    fn without_gpu(backend: Backend, cause: Error) -> Result<Self> {
        if backend == Backend::Gpu {
            return Err(cause);
        }
        log::info!("decoding on the CPU: {cause}");
        Ok(Self::on_cpu(Level::best(), Some(cause.to_string())))
    }

    /// Replaces the default limits.
    #[must_use]
    pub fn with_limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        #[cfg(feature = "gpu")]
        if let Engine::Gpu { gpu, fallback } = self.engine {
            self.engine = Engine::Gpu { gpu: Box::new(gpu.with_limits(limits)), fallback };
        }
        self
    }

    /// The backend in use; never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        match self.engine {
            #[cfg(feature = "gpu")]
            Engine::Gpu { .. } => Backend::Gpu,
            Engine::Cpu { .. } => Backend::Cpu,
            Engine::Reference => Backend::Reference,
        }
    }

    /// Verifies and decodes one file.
    pub fn decode(&self, file: &[u8]) -> Result<Image> {
        match self.engine {
            #[cfg(feature = "gpu")]
            Engine::Gpu { ref gpu, fallback: None } => gpu.decode(file),
            #[cfg(feature = "gpu")]
            Engine::Gpu { .. } => gpu::block_on(self.decode_async(file))?,
            Engine::Cpu { level, .. } => self.decode_on_cpu(level, file),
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

    /// Verifies one file and decodes it into `pixels`, laid out as in an [`Image`] but with rows that
    /// start `row_stride` bytes apart. Bytes between and after the rows are left alone.
    ///
    /// [`info`] tells the size beforehand. The CPU backend allocates no image. A file that fails its
    /// checksums leaves `pixels` untouched; one that is damaged behind them may leave some rows written.
    ///
    /// ```
    /// # use l3_codec::{Backend, Decoder, Image, PixelType};
    /// # let file = l3_codec::encode(&Image::new(3, 2, PixelType::GRAY8, vec![9; 6])?, &Default::default())?;
    /// let mut pixels = [0; 8];
    /// let info = Decoder::new(Backend::Cpu)?.decode_into(&file, &mut pixels, 4)?;
    /// assert_eq!((info.width, pixels), (3, [9, 9, 9, 0, 9, 9, 9, 0]));
    /// # Ok::<(), l3_codec::Error>(())
    /// ```
    pub fn decode_into(&self, file: &[u8], pixels: &mut [u8], row_stride: usize) -> Result<Info> {
        let parsed = ImageFile::parse(file, &self.limits)?;
        let info = parsed.info(&self.limits)?;
        if let (Engine::Cpu { level, .. }, ImageFile::L3(coded)) = (&self.engine, &parsed) {
            cpu::verify(coded)?;
            cpu::decode_into(*level, coded, rows_of(&info, pixels, row_stride)?, row_stride)?;
            return Ok(info);
        }
        let layout = Layout::of(&info).row_stride(row_stride as u64);
        let pixels = rows_of(&info, pixels, row_stride)?;
        self.decode_batch_into(&[View::new(file)], &layout, pixels)?.remove(0)?;
        Ok(info)
    }

    /// Decodes `width` by `height` pixels from column `x` and row `y`, which must lie within the
    /// image. Only the patches under them are verified and decoded. The metadata is kept.
    pub fn decode_crop(
        &self,
        file: &[u8],
        x: u32,
        y: u32,
        width: u32,
        height: u32,
    ) -> Result<Image> {
        let info = info_within(file, &self.limits)?;
        let is_within =
            |start: u32, length, side| length > 0 && start.saturating_add(length) <= side;
        if !is_within(x, width, info.width) || !is_within(y, height, info.height) {
            return Err(Error::invalid(format!(
                "the crop of {width}x{height} at {x},{y} does not lie within the {}x{} image",
                info.width, info.height
            )));
        }
        let mut pixels = zeroed_bytes(self.limits.check_image(width, height, info.pixel_type)?)?;
        let view = View::new(file).crop(x as i32, y as i32, width, height);
        let layout = Layout::stored(width, height, info.pixel_type);
        self.decode_batch_into(&[view], &layout, &mut pixels)?.remove(0)?;
        Image::new(width, height, info.pixel_type, pixels)?.with_metadata(info.metadata)
    }

    /// Decodes each view into its slot of `output`, with the same bytes on every backend.
    ///
    /// It fails as a whole, with nothing written, if the layout is unsound or `output` too short.
    /// Otherwise it gives a result for each view in order. A view that fails its checksums or does not
    /// suit the layout leaves its slot untouched; one that is damaged behind them may leave it partly
    /// written.
    ///
    /// ```
    /// # use l3_codec::{Backend, Channels, Decoder, Element, Image, Layout, PixelType, View};
    /// # let file = l3_codec::encode(&Image::new(3, 1, PixelType::GRAY8, vec![1, 2, 3])?, &Default::default())?;
    /// // The file holds one row of gray: 1, 2, 3.
    /// let views = [View::new(&file).flip(true), View::new(&file).crop(1, 0, 3, 1)];
    /// let layout = Layout::new(3, 1, Channels::Gray, Element::U8).pad(&[9.0]);
    /// let mut output = [0; 6];
    /// for result in Decoder::new(Backend::Cpu)?.decode_batch_into(&views, &layout, &mut output)? {
    ///     result?;
    /// }
    /// assert_eq!(output, [3, 2, 1, 2, 3, 9]);
    /// # Ok::<(), l3_codec::Error>(())
    /// ```
    pub fn decode_batch_into(
        &self,
        views: &[View<impl AsRef<[u8]> + Sync>],
        layout: &Layout,
        output: &mut [u8],
    ) -> Result<Vec<Result<()>>> {
        let level = match self.engine {
            #[cfg(feature = "gpu")]
            Engine::Gpu { ref gpu, fallback: None } => {
                return gpu.decode_batch_into(views, layout, output);
            }
            #[cfg(feature = "gpu")]
            Engine::Gpu { .. } => {
                return gpu::block_on(self.decode_batch_into_async(views, layout, output))?;
            }
            Engine::Cpu { level, .. } => level,
            Engine::Reference => Level::Scalar,
        };
        let shape = layout.shape()?;
        let slots = views.par_iter().zip(shape.slots(views.len(), output)?);
        Ok(slots.map(|(view, slot)| self.decode_view(level, view, layout, &shape, slot)).collect())
    }

    /// [`Self::decode_batch_into`] for async code.
    pub async fn decode_batch_into_async(
        &self,
        views: &[View<impl AsRef<[u8]> + Sync>],
        layout: &Layout,
        output: &mut [u8],
    ) -> Result<Vec<Result<()>>> {
        #[cfg(feature = "gpu")]
        if let Engine::Gpu { gpu, fallback } = &self.engine {
            let mut results = gpu.decode_batch_into_async(views, layout, output).await?;
            let shape = layout.shape()?;
            let slots = views.iter().zip(shape.slots(views.len(), output)?);
            for (result, (view, slot)) in results.iter_mut().zip(slots) {
                let on_cpu = || self.decode_view(Level::best(), view, layout, &shape, slot);
                if let Some(fallback) = fallback {
                    fallback.mend(result, on_cpu);
                }
            }
            return Ok(results);
        }
        self.decode_batch_into(views, layout, output)
    }

    fn decode_view(
        &self,
        level: Level,
        view: &View<impl AsRef<[u8]>>,
        layout: &Layout,
        shape: &Shape,
        slot: &mut [u8],
    ) -> Result<()> {
        match ImageFile::parse(view.source.as_ref(), &self.limits)? {
            ImageFile::L3(coded) => {
                cpu::decode_view(level, &coded, &layout.map_coded(view, &coded)?, shape, slot)
            }
            ImageFile::Lll(file) => {
                let image = lll::decode(file, &self.limits)?;
                let size = (image.width(), image.height());
                let mapping = layout.map(view, size, image.pixel_type(), image.metadata())?;
                cpu::lay_out(&image, &mapping, shape, slot);
                Ok(())
            }
        }
    }

    /// [`Self::decode`] for async code.
    pub async fn decode_async(&self, file: &[u8]) -> Result<Image> {
        self.decode_batch_async(&[file]).await.remove(0)
    }

    /// Verifies and decodes files of any mix of sizes and types, giving a result for each in
    /// order. A bad file does not affect the others.
    pub fn decode_batch(&self, files: &[impl AsRef<[u8]> + Sync]) -> Vec<Result<Image>> {
        match self.engine {
            #[cfg(feature = "gpu")]
            Engine::Gpu { .. } => crate::gpu_plan::results::per_item(
                files.len(),
                gpu::block_on(self.decode_batch_async(files)),
            ),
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
        if let Engine::Gpu { gpu, fallback } = &self.engine {
            let mut images = gpu.decode_batch_async(files).await;
            for (image, file) in images.iter_mut().zip(files) {
                if let Some(fallback) = fallback {
                    fallback.mend(image, || self.decode_on_cpu(Level::best(), file.as_ref()));
                }
            }
            return images;
        }
        self.decode_batch(files)
    }
}

/// `pixels` up to the end of the image's last row, if its rows fit.
fn rows_of<'a>(info: &Info, pixels: &'a mut [u8], stride: usize) -> Result<&'a mut [u8]> {
    let row_bytes = info.width as usize * info.pixel_type.bytes_per_pixel();
    if stride < row_bytes {
        return Err(Error::invalid(format!(
            "a row takes {row_bytes} bytes, and the stride is {stride}"
        )));
    }
    let needed = stride.saturating_mul(info.height as usize - 1).saturating_add(row_bytes);
    let length = pixels.len();
    pixels.get_mut(..needed).ok_or_else(|| {
        Error::invalid(format!(
            "the image takes {needed} bytes at this stride, and the slice has {length}"
        ))
    })
}

impl fmt::Display for Decoder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.engine {
            #[cfg(feature = "gpu")]
            Engine::Gpu { gpu, fallback } => {
                gpu.fmt(formatter)?;
                fallback.iter().try_for_each(|fallback| fallback.fmt(formatter))
            }
            Engine::Cpu { why: None, .. } => write!(formatter, "the CPU"),
            Engine::Cpu { why: Some(why), .. } => write!(formatter, "the CPU ({why})"),
            Engine::Reference => write!(formatter, "the reference decoder"),
        }
    }
}
