//! Codes learned blocks on a decoder's backend. Their encoder does all that their decoder does, so it is here too.

use super::backend::{Decoder, Engine};
use crate::codec::pac::Progress;
use crate::codec::pac::simd::Parts;
use crate::codec::pac::syntax::{CodedBlock, Shape};
use crate::codec::simd::Level;
use crate::cpu;
use crate::error::{Error, Result};
#[cfg(feature = "wgpu-31-bare")]
use crate::gpu::{self, GpuDecoder};
use crate::memory::check_available;
use crate::options::Listener;
use std::sync::OnceLock;

/// The CPU codes a smaller block in about the time that it takes to open a GPU and compile the shader.
const LEAST_GPU_BYTES: usize = 1 << 20;

/// What a decoder keeps for learned blocks alone.
#[derive(Default)]
pub(super) struct BlockState {
    /// `Backend::Auto` has this if it did not look for a GPU. It looks when the first large block comes.
    late: Option<OnceLock<Box<Decoder>>>,
    /// This tells whether the GPU has coded the sample blocks correctly.
    is_sound: OnceLock<Result<()>>,
}

impl BlockState {
    pub fn with_late_gpu() -> Self {
        Self { late: Some(OnceLock::new()), ..Self::default() }
    }

    /// Gives the decoder that was opened for large blocks, if one was.
    pub fn late_decoder(&self) -> Option<&Decoder> {
        self.late.as_ref()?.get().map(Box::as_ref)
    }
}

/// Turns the steps that are done into bytes for a listener. If the CPU has to start again, it reports nothing twice.
fn reporter(shape: &Shape, listener: Option<&Listener>) -> impl FnMut(usize) -> Result<()> {
    let mut reported = 0;
    move |steps| {
        let done = (shape.bytes as u64 * steps as u64 / shape.steps() as u64).max(reported);
        listener.map_or(Ok(()), |listener| {
            listener.report(done - std::mem::replace(&mut reported, done))
        })
    }
}

/// One block's work, which either processor can do.
enum Task<'a> {
    Encode(&'a Shape),
    Decode(&'a CodedBlock<'a>),
}

impl Task<'_> {
    /// Gives the coded block, or nothing after decoding.
    fn on_cpu(
        &self,
        (level, threads): (Level, usize),
        plain: &mut [u8],
        progress: Progress,
    ) -> Result<Vec<u8>> {
        let setting = (level, threads, Parts::ALL);
        match *self {
            Self::Encode(shape) => cpu::pac::encode(setting, shape, plain, progress),
            Self::Decode(block) => {
                cpu::pac::decode(setting, block, plain, progress).map(|()| Vec::new())
            }
        }
    }

    #[cfg(feature = "wgpu-31-bare")]
    fn on_gpu(&self, gpu: &GpuDecoder, plain: &mut [u8], progress: Progress) -> Result<Vec<u8>> {
        match *self {
            Self::Encode(shape) => gpu::pac::encode(&gpu.context, shape, plain, progress),
            Self::Decode(block) => {
                gpu::pac::decode(&gpu.context, block, plain, progress).map(|()| Vec::new())
            }
        }
    }
}

impl Decoder {
    /// Encodes a block. `plain` is as it was when this returns.
    pub(crate) fn encode_block(
        &self,
        shape: &Shape,
        plain: &mut Vec<u8>,
        listener: Option<&Listener>,
    ) -> Result<Vec<u8>> {
        shape.pad(plain)?;
        let threads = rayon::current_num_threads();
        let coded =
            self.run(shape, Task::Encode(shape), threads, plain, &mut reporter(shape, listener));
        plain.truncate(shape.bytes);
        coded
    }

    /// Decodes a block on at most this many threads. Only the caller's checksums can tell whether the result is right.
    pub(crate) fn decode_block(
        &self,
        block: &CodedBlock,
        threads: usize,
        listener: Option<&Listener>,
    ) -> Result<Vec<u8>> {
        let (shape, bytes) = (&block.shape, block.shape.memory_bytes() as u64);
        if bytes > self.limits.array_bytes {
            return Err(Error::too_large(format!(
                "the learned block takes {bytes} bytes with its tables; the limit on an array is {}",
                self.limits.array_bytes
            )));
        }
        let (mut plain, mut progress) = (block.stored_bytes()?, reporter(shape, listener));
        match block.is_stored() {
            true => progress(shape.steps())?,
            false => {
                drop(self.run(shape, Task::Decode(block), threads, &mut plain, &mut progress)?)
            }
        }
        plain.truncate(shape.bytes);
        Ok(plain)
    }

    fn for_large_blocks(&self) -> &Self {
        #[cfg(feature = "wgpu-31-bare")]
        let open = || match GpuDecoder::on_hardware() {
            Ok(gpu) => Self::on_gpu(gpu, true),
            Err(cause) => Self::on_cpu(Level::best(), Some(cause.to_string())),
        };
        #[cfg(not(feature = "wgpu-31-bare"))]
        let open = || Self::new(super::Backend::Auto).expect("it has the CPU");
        self.blocks.late.as_ref().map_or(self, |late| late.get_or_init(|| Box::new(open())))
    }

    fn run(
        &self,
        shape: &Shape,
        task: Task,
        threads: usize,
        plain: &mut [u8],
        progress: Progress,
    ) -> Result<Vec<u8>> {
        check_available(shape.memory_bytes())?;
        let is_large = shape.bytes >= LEAST_GPU_BYTES;
        let decoder = if is_large { self.for_large_blocks() } else { self };
        match &decoder.engine {
            #[cfg(feature = "wgpu-31-bare")]
            Engine::Gpu { gpu, fallback } if is_large || fallback.is_none() => {
                // A wrong decoding is caught by the checksums anyway, but only this lets the CPU take over.
                let checked = match (&task, fallback) {
                    (Task::Decode(_), None) => Ok(()),
                    _ => decoder.blocks.is_sound.get_or_init(|| check(gpu)).clone(),
                };
                let result = checked.and_then(|()| task.on_gpu(gpu, plain, progress));
                match fallback {
                    Some(fallback) => fallback
                        .retry(result, || task.on_cpu((Level::best(), threads), plain, progress)),
                    None => result,
                }
            }
            _ => task.on_cpu((decoder.cpu_level(), threads), plain, progress),
        }
    }
}

/// Fails unless the GPU codes two samples as the CPU does. If a driver had miscompiled the shader, no other machine could
/// ever read what it wrote.
#[cfg(feature = "wgpu-31-bare")]
fn check(gpu: &GpuDecoder) -> Result<()> {
    // The shader's own text has repeats for the matches, and it overflows so small a table. The second shape has rows, and
    // so many streams that they take turns to learn.
    let text = crate::gpu_plan::kernel::Kernel::Pac.source();
    let long = Shape { bytes: 3000, stride: 0, sample_bytes: 1, stream_bits: 4, table_bits: 10 };
    for shape in
        [long, Shape { bytes: 12_000, stride: 3, sample_bytes: 2, stream_bits: 10, ..long }]
    {
        let (mut plain, ignore) = (text.as_bytes()[..shape.bytes].to_vec(), &mut |_| Ok(()));
        shape.pad(&mut plain)?;
        let expected = Task::Encode(&shape).on_cpu((Level::best(), 1), &mut plain, ignore)?;
        let block = CodedBlock::parse(&expected)?;
        let mut decoded = block.stored_bytes()?;
        Task::Decode(&block).on_gpu(gpu, &mut decoded, ignore)?;
        if decoded != plain || Task::Encode(&shape).on_gpu(gpu, &mut plain, ignore)? != expected {
            return Err(Error::gpu(format!("{gpu} codes a learned block wrongly")));
        }
    }
    Ok(())
}
