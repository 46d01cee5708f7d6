//! Codes learned blocks, from host memory to host memory. The host only submits steps; nothing comes back between them.

use super::device::context::DeviceContext;
use super::device::staging::Downloaded;
use super::device::submission::{Download, Submission};
use super::device::wait::check_can_block;
use super::wgpu::{self, BufferUsages as Usage};
use crate::bytes::word_at;
use crate::codec::pac::Progress;
use crate::codec::pac::syntax::{CodedBlock, Shape};
use crate::codec::pac::wgsl;
use crate::error::{Error, Result};
use crate::gpu_plan::kernel::Kernel;
use crate::gpu_plan::pac::BlockPlan;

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
    check_can_block()?;
    context.check_compute()?;
    let plan = BlockPlan::new(&context.limits, shape, is_decoding)
        .map_err(|error| error.within(context))?;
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
    let network = wgsl::first_network();
    let mut buffers = vec![
        buffer(Usage::UNIFORM, size_of_val(&plan.job), bytemuck::bytes_of(&plan.job))?,
        buffer(Usage::STORAGE, plain.len(), plain)?,
        buffer(Usage::STORAGE, coded_bytes, bytemuck::cast_slice(words))?,
        buffer(Usage::STORAGE, 4 * network.len(), bytemuck::cast_slice(&network))?,
    ];
    for bytes in wgsl::zeroed_buffers(shape) {
        buffers.push(buffer(Usage::STORAGE, bytes, &[])?);
    }
    let kernel = context.bind(Kernel::Pac, buffers.iter().map(wgpu::Buffer::as_entire_binding))?;

    // One submission runs while the next is recorded.
    let mut running: Option<Submission> = None;
    for first in (0..shape.steps()).step_by(plan.steps_per_submission) {
        let submitted = context.submit(|encoder| {
            kernel.repeat(
                encoder,
                &plan.workgroups,
                plan.steps_per_submission.min(shape.steps() - first),
            );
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
    plan.check_finished(word_at(&downloaded[1], 0))?;
    progress(shape.steps())?;
    Ok(downloaded.swap_remove(0))
}
