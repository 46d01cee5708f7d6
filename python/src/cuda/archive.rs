//! Compresses and decompresses on the GPU that holds the tensors.
//!
//! PyTorch's memory cannot be shared, so the arrays pass through slabs, a *round* of them at a time. CUDA copies a round in,
//! Vulkan codes it, and CUDA copies it out. The host waits after each of the three.

use super::coder::Cuda;
use super::copies::{Address, Copies};
use crate::archive::{Archive, Base};
use crate::segments::Segments;
use crate::threads::Listener;
use l3_codec::archive::Summary;
use l3_codec::archive::internals::{BaseRange, Coder, Hasher, Ledger, Positioned, StoredArray};
use l3_codec::gpu::round::{self, gpu_error};
use l3_codec::memory::zeroed_bytes;
use l3_codec::{Error, ReadAt, Result};
use pyo3::prelude::*;
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering;

/// A round has this many plain bytes if its coded bytes cross to the host, which then sets the pace. With a base, the
/// slabs and the encoder's scratch take 5.6 times as much.
const SMALL_ROUND_BYTES: u64 = 48 << 20;
/// If all stays on the GPU, the waits would take most of a small round's time. A round then has a 32nd of the free memory,
/// within these bounds.
const LARGE_ROUND_BYTES: RangeInclusive<u64> = 256 << 20..=1 << 30;
/// An array counts for at least this many bytes of a round, which bounds the records that the kernels keep.
const LEAST_ARRAY_BYTES: u64 = 16 << 10;
/// The kernels are fastest on arrays that start at a multiple of this many bytes.
const ALIGNMENT: u64 = 16;

/// Splits arrays into rounds. No round is empty.
fn rounds<T>(
    mut arrays: &[T],
    most: u64,
    bytes_of: impl Fn(&T) -> u64,
) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut total = 0;
        let fitting = arrays.iter().take_while(|array| {
            total += bytes_of(array).max(LEAST_ARRAY_BYTES);
            total <= most
        });
        arrays.split_off(..fitting.count().max(1))
    })
}

/// Lays out pieces of these sizes at multiples of `alignment`. Gives where each starts, and where the last ends.
fn lay_out(sizes: impl Iterator<Item = u64>, alignment: u64) -> (Vec<u64>, u64) {
    let (mut starts, mut end) = (Vec::new(), 0);
    for bytes in sizes {
        starts.push(end);
        end += bytes.next_multiple_of(alignment);
    }
    (starts, end)
}

/// Some bytes of an archive, as their address and their length.
type Piece = (Address, u64);

impl Cuda {
    fn large_round_bytes(&self) -> Result<u64> {
        let (least, most) = LARGE_ROUND_BYTES.into_inner();
        // A power of two keeps the slabs from growing whenever a little memory is freed.
        Ok(1 << (self.free_bytes()? / 32).clamp(least, most).ilog2())
    }

    /// Writes the archive of a `.safetensors` file, whose header is its first segment.
    pub fn compress_to_host(
        &self,
        stream: usize,
        file: &Segments,
        base: Option<&Base>,
        output: &mut dyn Write,
        listener: &Listener,
    ) -> Result<Summary> {
        // The rounds share this buffer, because new pages take longer than the copy does.
        let mut host = Vec::new();
        self.compress(stream, file, base, SMALL_ROUND_BYTES, listener, |pieces| {
            let length = length_of(pieces) as usize;
            if host.len() < length {
                host = Vec::new();
                host = zeroed_bytes(length + length / 8)?;
            }
            // SAFETY: `host` has room for the pieces, and is not touched meanwhile.
            unsafe { self.gather(pieces, Address::on_host(&raw mut host[..]), stream) }?;
            output.write_all(&host[..length]).map_err(Error::from_io)
        })
    }

    /// Does what [`Self::compress_to_host`] does, but to the memory that an `Output::Device` allocates.
    pub fn compress_to_device(
        &self,
        stream: usize,
        file: &Segments,
        base: Option<&Base>,
        allocate: &Py<PyAny>,
        listener: &Listener,
    ) -> Result<Summary> {
        self.compress(stream, file, base, self.large_round_bytes()?, listener, |pieces| {
            let bytes = length_of(pieces);
            let target = Python::attach(|python| {
                allocate.call1(python, (bytes,))?.extract::<Segments>(python)
            });
            let target = target.map_err(python_error)?;
            match target.addresses(0, bytes, self.gpu.context.ordinal).as_deref() {
                // SAFETY: `target` has the pieces' length at that address, and lives meanwhile.
                Some(&[(start, ..)]) => unsafe {
                    self.gather(pieces, Address::start_of(start), stream)
                },
                Some([]) => Ok(()),
                _ => Err(gpu_error("CUDA cannot reach the memory for the archive")),
            }
        })
    }

    /// Joins pieces at the address `to`.
    ///
    /// # Safety
    ///
    /// The pieces are valid addresses, and `to` has room for them all.
    unsafe fn gather(&self, pieces: &[Piece], mut to: Address, stream: usize) -> Result<()> {
        let mut copies = self.copies(stream);
        for &(from, bytes) in pieces {
            // SAFETY: the caller vouches for both.
            unsafe { copies.add(from, to, bytes) };
            to = to + bytes;
        }
        copies.run()
    }

    /// `put` gets the addresses of the archive's next bytes, which are valid until it returns.
    fn compress(
        &self,
        stream: usize,
        file: &Segments,
        base: Option<&Base>,
        round_bytes: u64,
        listener: &Listener,
        mut put: impl FnMut(&[Piece]) -> Result<()>,
    ) -> Result<Summary> {
        let piece_of = |bytes: &[u8]| (Address::on_host(bytes), bytes.len() as u64);
        let mut header = zeroed_bytes(file.lengths().next().unwrap_or(0) as usize)?;
        file.read_exact_at(0, &mut header).map_err(Error::from_io)?;
        let (mut ledger, cuts) = Ledger::plan(&header, file.len(), base.map(|base| &base.base))?;
        let (start, mut offset) = (ledger.header(), 0);
        let mut pieces = vec![piece_of(&start)];

        let mut slabs = self.take_slabs();
        let [plain, based, coded] = &mut slabs.0;
        // The file's header is an array too, which should not push the last of a full round into another.
        for cuts in rounds(&cuts, round_bytes + LEAST_ARRAY_BYTES, |cut| cut.bytes) {
            // A round's pieces wait until now, so that the last round's go in one piece with the directory.
            if offset > 0 {
                put(&std::mem::take(&mut pieces))?;
            }
            let (places, bytes) = lay_out(cuts.iter().map(|cut| cut.bytes), ALIGNMENT);
            let (plain, plain_start) = self.grown(plain, bytes)?;
            let (based, based_start) = self.grown(based, base.map_or(0, |_| bytes))?;
            let (coded, coded_start) = self.grown(coded, cuts.iter().map(round::room_for).sum())?;
            let arrays: Vec<_> = places.into_iter().zip(cuts).collect();
            let mut copies = self.copies(stream);
            for &(at, cut) in &arrays {
                let read =
                    move |bytes: &mut _| file.read_exact_at(offset, bytes).map_err(Error::from_io);
                // SAFETY: the slab was grown to hold the round.
                unsafe { copies.load(plain_start + at, cut.bytes, Some((file, offset)), read) };
                offset += cut.bytes;
            }
            // The bases have a loop of their own, so that the copies of one tensor follow one another and are joined.
            for &(at, cut) in &arrays {
                let base = base.zip(cut.base.as_ref());
                // SAFETY: the slab was grown to hold the round.
                unsafe { load_base(&mut copies, based_start + at, cut.bytes, base) };
            }
            copies.run()?;

            let buffers = round::Buffers { plain, coded };
            let results = round::encode(&self.encoder, buffers, based, &arrays)?;
            for (cut, (encoded, at)) in cuts.iter().zip(results) {
                pieces.push((coded_start + at, ledger.record(cut, encoded)));
            }
            self.plain_bytes.fetch_add(bytes, Ordering::Relaxed);
            if listener(bytes).is_break() {
                return Err(Error::from_io(io::ErrorKind::Interrupted.into()));
            }
        }
        let (end, summary) = ledger.finish()?;
        pieces.push(piece_of(&end));
        put(&pieces).map(|()| summary)
    }

    /// Decodes the arrays, which follow one another in the writable `targets`. Without targets it only verifies them.
    pub fn decompress(
        &self,
        stream: usize,
        source: &Archive,
        arrays: &[StoredArray],
        targets: Option<&Segments>,
    ) -> Result<()> {
        let Archive { archive, file, memory, base } = source;
        let is_resident =
            memory.as_ref().is_some_and(|memory| memory.is_on_device(self.gpu.context.ordinal));
        // A learned block is not decoded in a round. Its arrays arrive plain, and are only verified.
        let is_learned = |array: &StoredArray| array.entry.coder == Coder::Learned;
        let coded_bytes = |array: &StoredArray| {
            if is_learned(array) { 0 } else { array.coded.end - array.coded.start }
        };
        let (mut hasher, mut offset, base) = (Hasher::new(), 0, base.as_ref().map(Py::get));

        let mut slabs = self.take_slabs();
        let [plain, _, coded] = &mut slabs.0;
        let round_bytes = if is_resident { self.large_round_bytes()? } else { SMALL_ROUND_BYTES };
        for arrays in
            rounds(arrays, round_bytes, |array| array.entry.decoded_bytes.max(coded_bytes(array)))
        {
            let (places, bytes) =
                lay_out(arrays.iter().map(|array| array.entry.decoded_bytes), ALIGNMENT);
            let (coded_places, all_coded_bytes) = lay_out(arrays.iter().map(coded_bytes), 4);
            let (plain, plain_start) = self.grown(plain, bytes)?;
            let (coded, coded_start) = self.grown(coded, all_coded_bytes)?;
            let decode = |arrays: &[StoredArray]| {
                let starts =
                    places.iter().zip(&coded_places).map(|(&at, &coded_at)| [at, coded_at]);
                let arrays: Vec<_> = starts.zip(arrays).collect();
                let mut copies = self.copies(stream);
                for &([at, _], array) in arrays.iter().filter(|(_, array)| is_learned(array)) {
                    let mut raw = zeroed_bytes(array.entry.decoded_bytes as usize)?;
                    archive.read_learned(Positioned::new(file.clone()), array, &mut raw)?;
                    // SAFETY: the slab was grown to hold the round, and `raw` outlives the copy.
                    unsafe {
                        self.gather(
                            &[(Address::on_host(&raw[..]), raw.len() as u64)],
                            plain_start + at,
                            stream,
                        )
                    }?;
                }
                for &([_, at], array) in arrays.iter().filter(|(_, array)| !is_learned(array)) {
                    let in_memory = memory.as_deref().map(|memory| (memory, array.coded.start));
                    let read = |bytes: &mut _| {
                        file.read_exact_at(array.coded.start, bytes).map_err(Error::from_io)
                    };
                    // SAFETY: the slab was grown to hold the round.
                    unsafe { copies.load(coded_start + at, coded_bytes(array), in_memory, read) };
                }
                for &([at, _], array) in &arrays {
                    let base = base.zip(array.base.as_ref());
                    // SAFETY: the slab was grown to hold the round.
                    unsafe {
                        load_base(&mut copies, plain_start + at, array.entry.decoded_bytes, base)
                    };
                }
                copies.run()?;
                round::decode(&self.gpu.decoder, round::Buffers { plain, coded }, &arrays)
            };
            let mut outcomes = decode(arrays)?;
            if let Some(arrays) = retyped(&**file, arrays, &outcomes) {
                outcomes = decode(&arrays)?;
            }
            self.plain_bytes.fetch_add(bytes, Ordering::Relaxed);
            let mut copies = self.copies(stream);
            for ((at, array), outcome) in places.into_iter().zip(arrays).zip(outcomes) {
                archive.conclude(&mut hasher, array, outcome)?;
                let bytes = array.entry.decoded_bytes;
                if let Some(targets) = targets {
                    // SAFETY: the slab was grown to hold the round, and the caller has checked that the targets are writable.
                    unsafe { copies.store(plain_start + at, bytes, targets, offset) };
                }
                offset += bytes;
            }
            copies.run()?;
        }
        Ok(())
    }
}

/// Gives the arrays with the types that their coded bytes state, if any has failed because it has another than its tensor.
/// The format allows that, though this crate never writes it.
fn retyped<T>(
    file: &dyn ReadAt,
    arrays: &[StoredArray],
    outcomes: &[Result<T>],
) -> Option<Vec<StoredArray>> {
    let stated_type = |array: &StoredArray| {
        let mut coded = zeroed_bytes((array.coded.end - array.coded.start) as usize).ok()?;
        file.read_exact_at(array.coded.start, &mut coded).ok()?;
        let info = l3_codec::tensor::info(&coded).ok()?;
        (info.decoded_bytes() == array.entry.decoded_bytes).then_some(info.dtype)
    };
    let mut corrected = None;
    for (number, array) in arrays.iter().enumerate() {
        if outcomes[number].is_err()
            && array.entry.coder == Coder::Rans
            && let Some(dtype) = stated_type(array).filter(|&dtype| dtype != array.likely_type)
        {
            corrected.get_or_insert_with(|| arrays.to_vec())[number].likely_type = dtype;
        }
    }
    corrected
}

fn length_of(pieces: &[Piece]) -> u64 {
    pieces.iter().map(|(_, bytes)| bytes).sum()
}

/// Wraps an exception, which `to_exception` raises as it is.
pub(super) fn python_error(exception: PyErr) -> Error {
    Error::from_io(io::Error::other(exception))
}

/// Does what [`Copies::load`] does for an array's base, if it has one.
///
/// # Safety
///
/// The target lies within a slab that outlives `copies`.
unsafe fn load_base<'a>(
    copies: &mut Copies<'a>,
    to: Address,
    bytes: u64,
    base: Option<(&'a Base, &'a BaseRange)>,
) {
    if let Some((Base { base, memory, .. }, range)) = base {
        // SAFETY: the caller vouches for the target.
        unsafe {
            copies.load(to, bytes, memory.as_deref().zip(base.offset_of(range)), |host| {
                base.read(range, host)
            })
        };
    }
}
