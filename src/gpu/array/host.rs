//! Arrays that come from host memory, or go to it.

use super::super::device::context::DeviceContext;
use super::super::device::staging::StagingBuffer;
use super::super::device::submission::Download;
use super::super::device::wait::check_can_block;
use super::delta::prepare_applying;
use super::read::prepare_reads;
use super::types::{ArrayRead, GpuArray, ResidentArray};
use crate::codec::array::ArrayInfo;
use crate::codec::delta::syntax::CodedDelta;
use crate::codec::rans::syntax::{BLOCK_ELEMENTS, CodedArray};
use crate::error::Result;
use crate::gpu_plan::array::host::{HostRead, ReadPiece, open_array, plan_rounds};
use crate::gpu_plan::device::{ALIGNMENT, BufferPacker};
use crate::gpu_plan::results::{borrowed, per_item};
use crate::limits::Limits;
use rayon::prelude::*;

/// Arrays share a buffer of up to this many bytes.
const SHARED_BYTES: u64 = 256 << 20;

/// Verifies coded arrays and uploads them to buffers of their own.
pub(crate) fn upload_resident(
    context: &DeviceContext,
    limits: &Limits,
    arrays: &[impl AsRef<[u8]> + Sync],
) -> Result<Vec<Result<ResidentArray>>> {
    context.check_compute()?;
    let opened = arrays
        .par_iter()
        .map(|bytes| open_array(bytes.as_ref(), limits, &context.limits))
        .collect();
    Ok(upload(context, opened, |bytes| StagingBuffer::resident(&context.device, bytes))?.0)
}

/// Copies arrays to the buffers that `take` gives. Gives each array or its error, and those buffers, unmapped.
fn upload(
    context: &DeviceContext,
    arrays: Vec<Result<CodedArray>>,
    take: impl Fn(u64) -> Result<StagingBuffer>,
) -> Result<(Vec<Result<ResidentArray>>, Vec<StagingBuffer>)> {
    let mut packer = BufferPacker::new(context.limits.binding_bytes.min(SHARED_BYTES), ALIGNMENT);
    let mut placed = Vec::new();
    for coded in arrays {
        placed.push(coded.map(|coded| (packer.place(coded.bytes.len() as u64), coded)));
    }
    let staging = packer.sizes.into_iter().map(take).collect::<Result<Vec<_>>>()?;
    let write = |((buffer, at), coded): ((usize, u64), CodedArray)| {
        let bytes = at..at + coded.bytes.len() as u64;
        staging[buffer].mapped(bytes.clone())?.copy_from_slice(coded.bytes);
        ResidentArray::new(&staging[buffer].device, bytes, coded.model.dtype, coded.elements)
    };
    let arrays = placed.into_iter().map(|placed| placed.and_then(write)).collect();
    context.unmap(&staging)?;
    Ok((arrays, staging))
}

/// Decodes each read to host memory, and blocks this thread meanwhile. Only the blocks under the reads cross.
pub(crate) fn read(
    context: &DeviceContext,
    limits: &Limits,
    reads: Vec<HostRead>,
) -> Vec<Result<()>> {
    if let Err(error) = context.check_compute() {
        return vec![Err(error); reads.len()];
    }
    let (rounds, mut results) = plan_rounds(&context.limits, reads);
    for mut round in rounds {
        let piece_results = per_item(round.len(), read_round(context, limits, &mut round));
        for (piece, result) in round.iter().zip(piece_results) {
            if results[piece.read].is_ok() {
                results[piece.read] = result;
            }
        }
    }
    results
}

/// Uploads each piece's blocks as an array of their own, decodes them, and gives a result for each piece.
fn read_round(
    context: &DeviceContext,
    limits: &Limits,
    round: &mut [ReadPiece],
) -> Result<Vec<Result<()>>> {
    check_can_block()?;
    let excerpts: Vec<_> =
        round.par_iter().map(|piece| piece.coded.excerpt(piece.blocks())).collect();
    let opened = excerpts.iter().map(|bytes| CodedArray::parse(borrowed(bytes)?, limits));
    let (arrays, staging) = upload(context, opened.collect(), |bytes| context.coded.take(bytes))?;

    let bytes = round.iter().map(ReadPiece::room).sum();
    let scratch = context.scratch_buffer(bytes)?;
    let pair = |(piece, coded): (&ReadPiece, Result<ResidentArray>)| {
        let mut coded = coded?;
        coded.first_block = piece.blocks().start as u32;
        let output = GpuArray::new(&scratch, piece.at, coded.dtype(), piece.elements())?;
        Ok((coded, piece.first % BLOCK_ELEMENTS as u64, output))
    };
    let pairs: Vec<Result<_>> = round.iter().zip(arrays).map(pair).collect();
    let reads: Vec<_> = pairs
        .iter()
        .flatten()
        .map(|(coded, first, output)| ArrayRead::range(coded, *first, output))
        .collect();
    let download = Download { buffer: scratch, bytes: 0..bytes };
    let (results, views) =
        prepare_reads(context, &reads, staging)?.submit(context, vec![download])?;

    let mut results = results.into_iter();
    let receive = |(piece, pair): (&mut ReadPiece, Result<_>)| {
        pair?;
        results.next().expect("one for each read")?;
        piece.raw.copy_from_slice(&views[0][piece.at as usize..][..piece.raw.len()]);
        Ok(())
    };
    Ok(round.iter_mut().zip(pairs).map(receive).collect())
}

/// Uploads a delta and its base, applies the delta, and brings the result back. It blocks this thread meanwhile.
pub(crate) fn apply_delta(
    context: &DeviceContext,
    delta: &CodedDelta,
    array: &mut [u8],
) -> Result<()> {
    delta.check_length(array.len())?;
    let send = |bytes: &[u8]| {
        let staging = StagingBuffer::resident(&context.device, bytes.len().max(1) as u64)?;
        let mut mapped = staging.mapped(0..staging.host.size())?;
        mapped.slice(..bytes.len()).copy_from_slice(bytes);
        drop(mapped);
        context.unmap(std::slice::from_ref(&staging)).map(|()| staging.device)
    };
    let (coded, base, ArrayInfo { dtype, elements, .. }) =
        (send(delta.bytes)?, send(array)?, delta.info.clone());
    let pair = (
        ResidentArray::new(&coded, 0..delta.bytes.len() as u64, dtype, elements)?,
        GpuArray::new(&base, 0, dtype, elements)?,
    );
    let download = Download { bytes: 0..base.size(), buffer: base };
    let (mut results, views) =
        prepare_applying(context, &[pair])?.submit(context, vec![download])?;
    results.remove(0).map(|()| array.copy_from_slice(&views[0][..array.len()]))
}
