//! Opens a decoder, and chooses where it runs.

use super::blocks::BlockState;
#[cfg(feature = "wgpu-31-bare")]
use super::fallback::Fallback;
use crate::codec::simd::Level;
use crate::error::{Error, Result};
#[cfg(feature = "wgpu-31-bare")]
use crate::gpu::{self, GpuDecoder};
use crate::limits::Limits;
use std::fmt;

/// With more threads than this, the CPU decodes an image about as soon as a GPU can fetch the coded bytes
/// and send back the pixels.
#[cfg(feature = "wgpu-31-bare")]
const THREADS_THAT_A_GPU_BEATS: usize = 4;

/// Where decoding runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// The backend that suits single images whose pixels go to host memory. That is the CPU, unless it has at most four threads and
    /// there is a hardware GPU; if the GPU then fails, the CPU takes over. An archive's large learned blocks go to a
    /// hardware GPU however many threads there are.
    #[default]
    Auto,
    /// A wgpu adapter, which may be a software one. It never falls back to the CPU.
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

/// A backend that has been opened.
pub(super) enum Engine {
    /// Only `Backend::Auto` has a fallback.
    #[cfg(feature = "wgpu-31-bare")]
    Gpu {
        gpu: Box<GpuDecoder>,
        fallback: Option<Fallback>,
    },
    /// `why` says why `Backend::Auto` did not take a GPU.
    Cpu {
        level: Level,
        why: Option<String>,
    },
    Reference,
}

/// Decodes files to host memory. Make one and reuse it, from any number of threads.
///
/// It displays as where it runs and, if [`Backend::Auto`] passed over the GPU or had to leave it, why.
pub struct Decoder {
    pub(super) engine: Engine,
    pub(crate) limits: Limits,
    pub(super) blocks: BlockState,
}

impl Decoder {
    /// Opens a backend. Only [`Backend::Gpu`] can fail.
    pub fn new(backend: Backend) -> Result<Self> {
        match backend {
            Backend::Cpu => Ok(Self::on_cpu(Level::best(), None)),
            Backend::Reference => Ok(Self::with(Engine::Reference)),
            #[cfg(feature = "wgpu-31-bare")]
            Backend::Auto | Backend::Gpu => gpu::block_on(Self::new_async(backend))
                .unwrap_or_else(|cause| Self::without_gpu(backend, cause)),
            #[cfg(not(feature = "wgpu-31-bare"))]
            Backend::Auto | Backend::Gpu => {
                let cause = "l3-codec was built without its `gpu` feature";
                Self::without_gpu(backend, Error::gpu(cause))
            }
        }
    }

    /// [`Self::new`] for async code.
    pub async fn new_async(backend: Backend) -> Result<Self> {
        #[cfg(feature = "wgpu-31-bare")]
        if let Backend::Auto | Backend::Gpu = backend {
            let (is_auto, threads) = (backend == Backend::Auto, rayon::current_num_threads());
            if is_auto && threads > THREADS_THAT_A_GPU_BEATS {
                let why = format!("{threads} threads are enough for pixels that go to host memory");
                return Ok(Self::with_late_gpu(Some(why)));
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

    /// Does what [`Self::new`] does, but for archives, where [`Backend::Auto`] needs a GPU only for large learned blocks.
    /// Not part of the public API.
    #[doc(hidden)]
    pub fn for_archives(backend: Backend) -> Result<Self> {
        if backend == Backend::Auto { Ok(Self::with_late_gpu(None)) } else { Self::new(backend) }
    }

    fn with(engine: Engine) -> Self {
        Self { engine, limits: Limits::default(), blocks: BlockState::default() }
    }

    fn with_late_gpu(why: Option<String>) -> Self {
        Self { blocks: BlockState::with_late_gpu(), ..Self::on_cpu(Level::best(), why) }
    }

    pub(crate) fn on_cpu(level: Level, why: Option<String>) -> Self {
        Self::with(Engine::Cpu { level, why })
    }

    #[cfg(feature = "wgpu-31-bare")]
    pub(crate) fn on_gpu(gpu: GpuDecoder, falls_back: bool) -> Self {
        let fallback = falls_back.then(Fallback::default);
        Self::with(Engine::Gpu { gpu: Box::new(gpu), fallback })
    }

    /// Gives the vector instructions for any work that this decoder does on the CPU.
    pub(super) fn cpu_level(&self) -> Level {
        match &self.engine {
            #[cfg(feature = "wgpu-31-bare")]
            Engine::Gpu { .. } => Level::best(),
            Engine::Cpu { level, .. } => *level,
            Engine::Reference => Level::Scalar,
        }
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
        #[cfg(feature = "wgpu-31-bare")]
        if let Engine::Gpu { gpu, fallback } = self.engine {
            self.engine = Engine::Gpu { gpu: Box::new(gpu.with_limits(limits)), fallback };
        }
        self
    }

    /// The backend in use, which is never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        match self.engine {
            #[cfg(feature = "wgpu-31-bare")]
            Engine::Gpu { .. } => Backend::Gpu,
            Engine::Cpu { .. } => Backend::Cpu,
            Engine::Reference => Backend::Reference,
        }
    }
}

impl fmt::Display for Decoder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The large blocks take nearly all of the time.
        if let Some(late) = self.blocks.late_decoder() {
            return late.fmt(formatter);
        }
        match &self.engine {
            #[cfg(feature = "wgpu-31-bare")]
            Engine::Gpu { gpu, fallback } => {
                match fallback.as_ref().and_then(Fallback::first_cause) {
                    Some(cause) => write!(formatter, "{gpu}, or else the CPU ({cause})"),
                    None => fmt::Display::fmt(gpu, formatter),
                }
            }
            Engine::Cpu { why: None, .. } => write!(formatter, "the CPU"),
            Engine::Cpu { why: Some(why), .. } => write!(formatter, "the CPU ({why})"),
            Engine::Reference => write!(formatter, "the reference decoder"),
        }
    }
}

impl fmt::Debug for Decoder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Decoder(on {self})")
    }
}
