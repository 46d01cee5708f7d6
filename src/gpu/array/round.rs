//! Codes many arrays of an archive at once, between buffers that a front end fills and empties. Not part of the public API.
//!
//! The coded bytes equal those of `archive::coder` on the CPU. An array's `identity` does not, so one ledger must not take
//! arrays from both. Only sizes, checksums and hashes cross to the host.

use super::super::device::buffers::BufferTable;
use super::super::device::context::DeviceContext;
use super::super::device::staging::Downloaded;
use super::super::device::status::Status;
use super::super::device::submission::Download;
use super::super::{GpuDecoder, GpuEncoder, wgpu};
use super::launch::launch_with_status;
use super::types::{ArrayRead, GpuArray, ResidentArray};
use crate::archive::internals::{ArrayEntry, Coder, Cut, Encoded, Hash, StoredArray};
use crate::archive::{is_small_delta, mismatch};
use crate::bytes::word_at;
use crate::codec::array::DType;
use crate::codec::delta::syntax::{max_delta_bytes, unchanged_bytes};
use crate::codec::rans::syntax::max_coded_bytes;
use crate::error::Result;
use crate::gpu_plan::array::digest::{DigestPlan, join_checksums, join_hashes};
use crate::gpu_plan::array::kernel::ArrayTask;
use std::ops::Range;

/// Makes the error for a failure of the front end's own use of the GPU.
pub fn gpu_error(message: impl std::fmt::Display) -> crate::Error {
    crate::Error::gpu(message)
}

/// The buffers of a round. Each has the usage `STORAGE`.
#[derive(Clone, Copy, Debug)]
pub struct Buffers<'a> {
    /// The arrays are read from this buffer, or decoded to it.
    pub plain: &'a wgpu::Buffer,
    /// The coded bytes are written to this buffer, or read from it.
    pub coded: &'a wgpu::Buffer,
}

fn plain_array(buffer: &wgpu::Buffer, at: u64, dtype: DType, bytes: u64) -> Result<GpuArray> {
    GpuArray::new(buffer, at, dtype, bytes / dtype.bytes() as u64)
}

/// Gives the bytes of [`Buffers::coded`] that an array needs while it is encoded: room for a coded array, and for a delta.
pub fn room_for(cut: &Cut) -> u64 {
    let elements = cut.bytes / cut.dtype.bytes() as u64;
    max_coded_bytes(cut.dtype, elements)
        + cut.base.as_ref().map_or(0, |_| max_delta_bytes(cut.dtype, elements))
}

/// Digests that have been recorded.
struct Digests {
    status: Status,
    records: Vec<Range<usize>>,
    download: Download,
}

impl Digests {
    fn record(
        context: &DeviceContext,
        encoder: &mut wgpu::CommandEncoder,
        task: ArrayTask,
        arrays: &[&GpuArray],
    ) -> Result<Self> {
        let mut buffers = BufferTable::default();
        let spans: Vec<_> = arrays.iter().map(|array| array.span(&mut buffers)).collect();
        let DigestPlan { jobs, results, records } = DigestPlan::new(context.limits, task, &spans)?;
        let download = small_buffer(context, records.last().map_or(0, |last| last.end as u64))?;
        let work = launch_with_status(context, (&jobs, results), &buffers, 1, &[&download.buffer])?;
        Ok(Self { status: work.record(encoder), records, download })
    }

    /// Gives each array's records, from the bytes of its download.
    fn finish(self, bytes: &Downloaded) -> Result<impl Iterator<Item = &[u8]>> {
        self.status.wait().into_iter().collect::<Result<()>>()?;
        Ok(self.records.into_iter().map(|range| &bytes[range]))
    }
}

/// Makes a buffer for a few results, which are downloaded whole.
fn small_buffer(context: &DeviceContext, bytes: u64) -> Result<Download> {
    let usage =
        wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
    let buffer = context.catch_errors(|| context.buffer("l3 results", bytes.max(4), usage))?;
    Ok(Download { bytes: 0..buffer.size(), buffer })
}

/// Encodes arrays, and waits. Each starts at the given byte of `buffers.plain`, and its base at the same byte of `base`.
///
/// Gives what each was coded to, and where in `buffers.coded` that starts. That buffer holds [`room_for`] all of them.
pub fn encode(
    gpu: &GpuEncoder,
    buffers: Buffers,
    base: &wgpu::Buffer,
    arrays: &[(u64, &Cut)],
) -> Result<Vec<(Encoded, u64)>> {
    let (mut alone, mut deltas, mut end) = (Vec::new(), Vec::new(), 0);
    for &(at, cut) in arrays {
        let new = plain_array(buffers.plain, at, cut.dtype, cut.bytes)?;
        let room = |bytes| ResidentArray::new(buffers.coded, bytes, cut.dtype, new.elements());
        let middle = end + max_coded_bytes(cut.dtype, new.elements());
        if cut.base.is_some() {
            deltas.push((
                new.clone(),
                plain_array(base, at, cut.dtype, cut.bytes)?,
                room(middle..end + room_for(cut))?,
            ));
        }
        alone.push((new.clone(), room(end..middle)?));
        end += room_for(cut);
    }

    let context = &gpu.context;
    let sizes = small_buffer(context, 4 * (alone.len() + deltas.len()) as u64)?;
    let mut recorded = None;
    let downloads = context.run(|encoder| {
        let statuses = [
            gpu.record_arrays_with_status(encoder, &alone, &sizes.buffer, 0)?,
            gpu.record_deltas(encoder, &deltas, &sizes.buffer, 4 * alone.len() as u64)?,
        ];
        let checksums = Digests::record(
            context,
            encoder,
            ArrayTask::Checksum,
            &Vec::from_iter(alone.iter().map(|array| &array.0)),
        )?;
        let repeatable = arrays.iter().zip(&alone).filter(|((_, cut), _)| cut.may_repeat);
        let hashes = Digests::record(
            context,
            encoder,
            ArrayTask::Hash,
            &Vec::from_iter(
                deltas.iter().map(|delta| &delta.1).chain(repeatable.map(|(_, array)| &array.0)),
            ),
        )?;
        let downloads = vec![sizes, checksums.download.clone(), hashes.download.clone()];
        recorded = Some((statuses, checksums, hashes));
        Ok(downloads)
    })?;
    let (statuses, checksums, hashes) = recorded.expect("it was recorded");
    statuses.into_iter().flat_map(Status::wait).collect::<Result<()>>()?;

    let size_of = |number: usize| u64::from(word_at(&downloads[0], 4 * number));
    let hashes: Vec<_> = hashes.finish(&downloads[2])?.map(join_hashes).collect();
    let mut own_hashes = hashes[deltas.len()..].iter();
    let mut deltas = deltas.iter().zip(&hashes).zip(alone.len()..);
    let describe = |(number, ((_, cut), records)): (usize, (&(u64, &Cut), &[u8]))| {
        let mut choice = (Coder::Rans, size_of(number), alone[number].1.byte_range().start, None);
        if cut.base.is_some() {
            let (((new, _, room), &hash), place) = deltas.next().expect("each base has a delta");
            let (bytes, at, hash) = (size_of(place), room.byte_range().start, Some(hash));
            if bytes == unchanged_bytes(cut.dtype, new.elements()) {
                choice = (Coder::Base, 0, at, hash);
            } else if is_small_delta(bytes, cut.bytes) || bytes < choice.1 {
                choice = (Coder::Delta, bytes, at, hash);
            }
        }
        let (coder, coded_bytes, at, base_hash) = choice;
        let entry = ArrayEntry {
            decoded_bytes: cut.bytes,
            coded_bytes,
            checksum: join_checksums(records, cut.bytes),
            coder,
            copy_of: None,
        };
        // These three decide the coded bytes, whose own length was not known when the hashes were recorded.
        let identity = cut.may_repeat.then(|| {
            let own = own_hashes.next().expect("each was hashed").as_bytes();
            let base = base_hash.as_ref().map_or(&[][..], |hash| hash.as_bytes());
            blake3::hash(&[&[cut.dtype as u8], &own[..], base].concat())
        });
        (Encoded { entry, base_hash, identity }, at)
    };
    Ok(arrays.iter().zip(checksums.finish(&downloads[1])?).enumerate().map(describe).collect())
}

/// Decodes arrays, verifies them, and waits. Each comes with the byte of `buffers.plain` that it goes to, and the byte of
/// `buffers.coded` at which it lies. If it needs its base, the base's bytes are in its place already. So are
/// those of a learned array, which is only verified here.
///
/// Gives the hash of each one's base, or its error. An array fails if it is not coded as its likely type.
pub fn decode(
    gpu: &GpuDecoder,
    buffers: Buffers,
    arrays: &[([u64; 2], &StoredArray)],
) -> Result<Vec<Result<Option<Hash>>>> {
    let locate = |&([at, coded_at], array): &([u64; 2], &StoredArray)| {
        let plain = plain_array(buffers.plain, at, array.likely_type, array.entry.decoded_bytes)?;
        let bytes = coded_at..coded_at + array.coded.end - array.coded.start;
        Ok((
            array.entry.coder,
            ResidentArray::new(buffers.coded, bytes, plain.dtype(), plain.elements()),
            plain,
        ))
    };
    let located = arrays.iter().map(locate).collect::<Result<Vec<_>>>()?;
    let (mut coded, mut deltas, mut bases) = (Vec::new(), Vec::new(), Vec::new());
    for (coder, resident, plain) in &located {
        bases.extend(coder.needs_base().then_some(plain));
        match (coder, resident) {
            (Coder::Base | Coder::Learned, _) | (_, Err(_)) => {}
            (Coder::Delta, Ok(delta)) => deltas.push((delta.clone(), plain.clone())),
            (_, Ok(array)) => coded.push((array, plain)),
        }
    }

    let (context, mut recorded) = (&gpu.context, None);
    let downloads = context.run(|encoder| {
        let hashes = Digests::record(context, encoder, ArrayTask::Hash, &bases)?;
        let statuses = [
            gpu.record_array_checksums(encoder, &Vec::from_iter(coded.iter().map(|pair| pair.0)))?,
            gpu.record_arrays(
                encoder,
                &Vec::from_iter(coded.iter().map(|pair| ArrayRead::whole(pair.0, pair.1))),
            )?,
            gpu.record_deltas(encoder, &deltas)?,
        ];
        let checksums = Digests::record(
            context,
            encoder,
            ArrayTask::Checksum,
            &Vec::from_iter(located.iter().map(|array| &array.2)),
        )?;
        let downloads = vec![checksums.download.clone(), hashes.download.clone()];
        recorded = Some((statuses, checksums, hashes));
        Ok(downloads)
    })?;
    let (statuses, checksums, hashes) = recorded.expect("it was recorded");
    let [verified, decoded, mut applied] = statuses.map(|status| status.wait().into_iter());
    let mut decoded = verified.zip(decoded).map(|(verified, decoded)| verified.and(decoded));

    let mut hashes = hashes.finish(&downloads[1])?.map(join_hashes);
    let conclude = |(((coder, resident, _), (_, array)), records): (
        ((Coder, Result<_>, _), &(_, &StoredArray)),
        _,
    )| {
        let hash = coder.needs_base().then(|| hashes.next().expect("each base was hashed"));
        match coder {
            Coder::Base | Coder::Learned => {}
            Coder::Delta => resident.and_then(|_| applied.next().expect("it has a result"))?,
            _ => resident.and_then(|_| decoded.next().expect("it has a result"))?,
        }
        let is_listed = join_checksums(records, array.entry.decoded_bytes) == array.entry.checksum;
        if is_listed { Ok(hash) } else { Err(mismatch(&array.entry)) }
    };
    Ok(located
        .into_iter()
        .zip(arrays)
        .zip(checksums.finish(&downloads[0])?)
        .map(conclude)
        .collect())
}
