//! Decoding to host memory, and the choice of a backend for it.

use crate::format::{CodedImage, Image, Info, Limits, MAGIC, Result};
#[cfg(feature = "gpu")]
use crate::gpu::{self, GpuDecoder};
use crate::{ErrorKind, cpu, reference};
use rayon::prelude::*;
use std::fmt;

/// Decodes a file on the CPU's threads, under the default [`Limits`].
pub fn decode(file: &[u8]) -> Result<Image> {
    cpu::decode(file, &Limits::default())
}

/// Reads what a file holds. Checks its header, length and index, but not its pixel data.
pub fn info(file: &[u8]) -> Result<Info> {
    // No pixels are allocated, so their number need not be limited.
    Ok(CodedImage::parse(file, &Limits::default().max_image_bytes(u64::MAX))?.info())
}

/// Whether these bytes, a file or its first four, start as an L3 image does.
pub fn is_l3(file: &[u8]) -> bool {
    file.starts_with(&MAGIC)
}

/// Where decoding runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// A hardware GPU if there is one, and otherwise, or if it fails, the CPU.
    #[default]
    Auto,
    /// A wgpu adapter, a software one included. Never falls back.
    Gpu,
    /// The CPU, on the current [rayon](https://docs.rs/rayon) pool.
    Cpu,
    /// The plain scalar decoder that the others are tested against, on the calling thread.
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
        gpu: GpuDecoder,
        falls_back: bool,
    },
    Cpu {
        why: Option<String>,
    },
    Reference,
}

/// Decodes files to host memory. Make one and reuse it, from any number of threads.
///
/// It displays as where it runs and, if [`Backend::Auto`] passed over the GPU, why.
#[derive(Debug)]
pub struct Decoder {
    engine: Engine,
    limits: Limits,
}

impl Decoder {
    /// Opens a backend. Only [`Backend::Gpu`] can fail.
    pub fn new(backend: Backend) -> Result<Self> {
        let engine = match backend {
            Backend::Cpu => Engine::Cpu { why: None },
            Backend::Reference => Engine::Reference,
            #[cfg(feature = "gpu")]
            Backend::Auto | Backend::Gpu => return pollster::block_on(Self::new_async(backend)),
            #[cfg(not(feature = "gpu"))]
            Backend::Auto | Backend::Gpu => {
                let cause = "l3-codec was built without its `gpu` feature";
                Self::without_gpu(backend, crate::Error::new(ErrorKind::Gpu, cause))?
            }
        };
        Ok(Self { engine, limits: Limits::default() })
    }

    /// [`Self::new`] for async code.
    pub async fn new_async(backend: Backend) -> Result<Self> {
        #[cfg(feature = "gpu")]
        if let Backend::Auto | Backend::Gpu = backend {
            let is_auto = backend == Backend::Auto;
            let engine = match gpu::open(!is_auto).await {
                Ok(gpu) => Engine::Gpu { gpu, falls_back: is_auto },
                Err(error) => Self::without_gpu(backend, error)?,
            };
            return Ok(Self { engine, limits: Limits::default() });
        }
        Self::new(backend)
    }

    fn without_gpu(backend: Backend, cause: crate::Error) -> Result<Engine> {
        if backend == Backend::Gpu {
            return Err(cause);
        }
        log::info!("decoding on the CPU: {cause}");
        Ok(Engine::Cpu { why: Some(cause.to_string()) })
    }

    /// Replaces the default limits.
    #[must_use]
    pub fn with_limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        #[cfg(feature = "gpu")]
        if let Engine::Gpu { gpu, falls_back } = self.engine {
            self.engine = Engine::Gpu { gpu: gpu.with_limits(limits), falls_back };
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
        self.decode_batch(&[file]).remove(0)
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
            Engine::Gpu { .. } => pollster::block_on(self.decode_batch_async(files)),
            Engine::Cpu { .. } => {
                files.par_iter().map(|file| cpu::decode(file.as_ref(), &self.limits)).collect()
            }
            Engine::Reference => (files.iter())
                .map(|file| reference::decode(&CodedImage::parse(file.as_ref(), &self.limits)?))
                .collect(),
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
        if let Engine::Gpu { gpu, falls_back } = &self.engine {
            let mut images = gpu.decode_batch_async(files).await;
            for (image, file) in images.iter_mut().zip(files).filter(|_| *falls_back) {
                if let Err(error) = image
                    && matches!(error.kind(), ErrorKind::Gpu | ErrorKind::TooLarge)
                {
                    log::warn!("decoding on the CPU: {error}");
                    *image = cpu::decode(file.as_ref(), &self.limits);
                }
            }
            return images;
        }
        self.decode_batch(files)
    }
}

impl fmt::Display for Decoder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.engine {
            #[cfg(feature = "gpu")]
            Engine::Gpu { gpu, .. } => gpu.fmt(formatter),
            Engine::Cpu { why: None } => write!(formatter, "the CPU"),
            Engine::Cpu { why: Some(why) } => write!(formatter, "the CPU ({why})"),
            Engine::Reference => write!(formatter, "the reference decoder"),
        }
    }
}
