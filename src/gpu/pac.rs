//! Codes learned blocks, from host memory to host memory. The host only submits steps; nothing comes back between them.

use super::device::context::DeviceContext;
use super::device::staging::Downloaded;
use super::device::submission::{Download, Submission};
use super::wgpu::{self, BufferUsages as Usage};
use crate::bytes::word_at;
use crate::codec::pac::Progress;
use crate::codec::pac::syntax::{CodedBlock, Shape};
use crate::codec::pac::wgsl::{self, Job};
use crate::error::{Error, Result};
use crate::gpu_plan::kernel::Kernel;
use crate::gpu_plan::results::{gpu_error, new_token, not_finished};

/// A byte is taken to last this many times as long as one of an image, for the watchdog's sake.
const SLOWDOWN: u64 = 1024;
/// A submission has at most this many steps, so that progress is reported many times a second.
const MOST_STEPS: u64 = 256;
const STORAGE_BUFFERS: u32 = 8;

/// `plain` is the padded block.
pub(crate) fn encode(
    context: &DeviceContext,
    shape: &Shape,
    plain: &[u8],
    progress: Progress,
) -> Result<Vec<u8>> {
    let (heads, room) = wgsl::room_to_encode(shape);
    let coded = run(context, shape, false, plain, (&heads, room), progress)?;
    shape.write(plain, &wgsl::encoded_streams(shape, &coded))
}

/// `plain` has the block's stored bytes, and gets the others.
pub(crate) fn decode(
    context: &DeviceContext,
    block: &CodedBlock,
    plain: &mut [u8],
    progress: Progress,
) -> Result<()> {
    let codes = wgsl::codes_to_decode(block);
    let decoded = run(context, &block.shape, true, plain, (&codes, 4 * codes.len()), progress)?;
    plain.copy_from_slice(&decoded);
    Ok(())
}

/// Runs all steps, and gives the buffer `plain` if it decodes, and otherwise `coded`. The latter starts with these words,
/// and has this many bytes.
fn run(
    context: &DeviceContext,
    shape: &Shape,
    is_decoding: bool,
    plain: &[u8],
    (words, coded_bytes): (&[u32], usize),
    progress: Progress,
) -> Result<Downloaded> {
    context.check_compute()?;
    if context.limits.storage_buffers < STORAGE_BUFFERS {
        return Err(gpu_error(format!(
            "learned blocks need {STORAGE_BUFFERS} storage buffers, and {context} has fewer"
        )));
    }
    let buffer = |usage, bytes: usize, content: &[u8]| {
        if bytes as u64 > context.limits.binding_bytes {
            return Err(Error::too_large(format!(
                "the learned block needs a buffer of {bytes} bytes, and the GPU binds {}",
                context.limits.binding_bytes
            )));
        }
        let usage = usage | Usage::COPY_SRC | Usage::COPY_DST;
        let buffer = context.catch_errors(|| context.buffer("l3 learned", bytes as u64, usage))?;
        context.catch_errors(|| context.queue.write_buffer(&buffer, 0, content)).map(|()| buffer)
    };
    let job = Job {
        bytes: shape.bytes as u32,
        stride: shape.stride.into(),
        sample_bytes: shape.sample_bytes.into(),
        stream_bits: shape.stream_bits,
        table_bits: shape.table_bits,
        steps: shape.steps() as u32,
        is_decoding: is_decoding.into(),
        token: new_token(),
    };
    let network = wgsl::first_network();
    let mut buffers = vec![
        buffer(Usage::UNIFORM, size_of::<Job>(), bytemuck::bytes_of(&job))?,
        buffer(Usage::STORAGE, plain.len(), plain)?,
        buffer(Usage::STORAGE, coded_bytes, bytemuck::cast_slice(words))?,
        buffer(Usage::STORAGE, 4 * network.len(), bytemuck::cast_slice(&network))?,
    ];
    for bytes in wgsl::zeroed_buffers(shape) {
        buffers.push(buffer(Usage::STORAGE, bytes, &[])?);
    }
    let kernel = context.bind(Kernel::Pac, buffers.iter().map(wgpu::Buffer::as_entire_binding))?;

    let workgroups = wgsl::workgroups(shape);
    let batch =
        ((context.limits.pass_bytes / SLOWDOWN) >> shape.stream_bits).clamp(1, MOST_STEPS) as usize;
    // One submission runs while the next is recorded.
    let mut running: Option<Submission> = None;
    for first in (0..shape.steps()).step_by(batch) {
        let submitted = context.submit(|encoder| {
            kernel.repeat(encoder, &workgroups, batch.min(shape.steps() - first));
            Ok(Vec::new())
        })?;
        running.replace(submitted).map(Submission::wait).transpose()?;
        progress(first)?;
    }

    let (result, sums) = (&buffers[if is_decoding { 1 } else { 2 }], &buffers[buffers.len() - 1]);
    let download =
        |buffer: &wgpu::Buffer, bytes| Download { buffer: buffer.clone(), bytes: 0..bytes };
    let mut downloaded =
        context.run(|_| Ok(vec![download(result, result.size()), download(sums, 4)]))?;
    let finished = job.steps.wrapping_mul(workgroups.iter().sum());
    if word_at(&downloaded[1], 0) != finished.wrapping_mul(job.token) {
        return Err(not_finished());
    }
    progress(shape.steps())?;
    Ok(downloaded.swap_remove(0))
}
