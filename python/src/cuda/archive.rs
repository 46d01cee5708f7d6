//! Compresses and decompresses on the GPU that holds the tensors.
//!
//! PyTorch's memory cannot be shared, so the arrays pass through slabs, a *round* of them at a time. CUDA copies a round in,
//! Vulkan codes it, and CUDA copies it out. The host waits after each of the three.

use super::buffers::{Gpu, Slab};
use super::copies::Copies;
use super::driver::Transfer;
use super::vulkan::allocation_size;
use crate::archive::{Archive, Base};
use crate::error::GpuError;
use crate::segments::Segments;
use crate::threads::Listener;
use l3_codec::archive::Summary;
use l3_codec::archive::internals::{BaseRange, Hasher, Ledger, StoredArray};
use l3_codec::gpu::GpuEncoder;
use l3_codec::gpu::round::{self, gpu_error};
use l3_codec::memory::zeroed_bytes;
use l3_codec::{Error, ReadAt, Result};
use pyo3::prelude::*;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

/// A round has this many plain bytes if its coded bytes cross to the host, which then sets the pace. With a base, the
/// slabs and the encoder's scratch take 5.6 times as much.
const SMALL_ROUND_BYTES: u64 = 48 << 20;
/// A round has this many if all stays on the GPU, where the waits would otherwise take most of the time.
const LARGE_ROUND_BYTES: u64 = 256 << 20;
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

#[pyclass(frozen, module = "l3codec._native")]
pub struct Cuda {
    gpu: Gpu,
    encoder: GpuEncoder,
    /// These are kept between calls. A call takes them away while it works, so one beside it makes its own.
    slabs: Mutex<Slabs>,
}

/// These are the slabs for the plain arrays, their bases and the coded bytes.
type Slabs = [Option<Slab>; 3];

#[pymethods]
impl Cuda {
    #[new]
    fn new(python: Python, ordinal: i32) -> PyResult<Self> {
        let gpu = Gpu::shared(python, ordinal).map_err(GpuError::new_err)?;
        let encoder =
            GpuEncoder::from_device(gpu.decoder.device().clone(), gpu.decoder.queue().clone());
        Ok(Self { gpu, encoder, slabs: Mutex::default() })
    }

    fn __str__(&self) -> String {
        self.encoder.to_string()
    }

    fn release_memory(&self, python: Python) {
        python.detach(|| {
            drop(self.swap_slabs(Slabs::default()));
            self.encoder.release_memory();
            self.gpu.decoder.release_memory();
            self.gpu.wait_until_idle();
        });
    }
}

impl Cuda {
    fn swap_slabs(&self, slabs: Slabs) -> Slabs {
        std::mem::replace(&mut self.slabs.lock().unwrap_or_else(PoisonError::into_inner), slabs)
    }

    /// Gives a slab of at least this size. One that is too small is freed first.
    fn grown<'a>(&self, slab: &'a mut Option<Slab>, bytes: u64) -> Result<&'a Slab> {
        if slab.take_if(|slab| slab.buffer.size() < bytes).is_some() {
            self.gpu.wait_until_idle();
        }
        Ok(match slab {
            Some(slab) => slab,
            None => {
                slab.insert(self.gpu.new_slab(allocation_size(bytes.max(1))).map_err(gpu_error)?)
            }
        })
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
        self.compress(stream, file, base, SMALL_ROUND_BYTES, listener, |pieces| {
            let mut host = zeroed_bytes(length_of(pieces) as usize)?;
            // SAFETY: `host` has the pieces' length, and is not touched meanwhile.
            unsafe { self.gather(pieces, host.as_mut_ptr().expose_provenance() as u64, stream) }?;
            output.write_all(&host).map_err(Error::from_io)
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
        self.compress(stream, file, base, LARGE_ROUND_BYTES, listener, |pieces| {
            let bytes = length_of(pieces);
            let target = Python::attach(|python| {
                allocate.call1(python, (bytes,))?.extract::<Segments>(python)
            });
            let target = target.map_err(|exception| Error::from_io(io::Error::other(exception)))?;
            match target.addresses(0, bytes).as_deref() {
                // SAFETY: `target` has the pieces' length at that address, and lives meanwhile.
                Some([(address, _)]) => unsafe { self.gather(pieces, *address, stream) },
                Some([]) => Ok(()),
                _ => Err(unreachable_target()),
            }
        })
    }

    /// Joins pieces at the address `to`.
    ///
    /// # Safety
    ///
    /// The pieces are valid addresses, and `to` has room for them all.
    unsafe fn gather(&self, pieces: &[Range<u64>], mut to: u64, stream: usize) -> Result<()> {
        let mut copies = Copies::default();
        for piece in pieces {
            // SAFETY: the caller vouches for both.
            unsafe {
                copies.add(Transfer { from: piece.start, to, bytes: piece.end - piece.start })
            };
            to += piece.end - piece.start;
        }
        copies.run(&self.gpu.context, stream)
    }

    /// `put` gets the addresses of the archive's next bytes, which are valid until it returns.
    fn compress(
        &self,
        stream: usize,
        file: &Segments,
        base: Option<&Base>,
        round_bytes: u64,
        listener: &Listener,
        mut put: impl FnMut(&[Range<u64>]) -> Result<()>,
    ) -> Result<Summary> {
        let addresses_of = |bytes: &[u8]| {
            let start = bytes.as_ptr().expose_provenance() as u64;
            start..start + bytes.len() as u64
        };
        let mut header = zeroed_bytes(file.lengths().next().unwrap_or(0) as usize)?;
        file.read_exact_at(0, &mut header).map_err(Error::from_io)?;
        let (mut ledger, cuts) = Ledger::plan(&header, file.len(), base.map(|base| &base.base))?;
        let (start, mut offset) = (ledger.header(), 0);
        let mut pieces = vec![addresses_of(&start)];

        let mut slabs = self.swap_slabs(Slabs::default());
        let [plain, based, coded] = &mut slabs;
        // The file's header is an array too, which should not push the last of a full round into another.
        for cuts in rounds(&cuts, round_bytes + LEAST_ARRAY_BYTES, |cut| cut.bytes) {
            let (places, bytes) = lay_out(cuts.iter().map(|cut| cut.bytes), ALIGNMENT);
            let (plain, based) =
                (self.grown(plain, bytes)?, self.grown(based, base.map_or(0, |_| bytes))?);
            let coded = self.grown(coded, cuts.iter().map(round::room_for).sum())?;
            let mut copies = Copies::default();
            for (cut, &at) in cuts.iter().zip(&places) {
                // SAFETY: both slabs were grown to hold the round.
                unsafe {
                    let read = move |bytes: &mut _| {
                        file.read_exact_at(offset, bytes).map_err(Error::from_io)
                    };
                    copies.load(plain.address() + at, cut.bytes, Some((file, offset)), read);
                    load_base(
                        &mut copies,
                        based.address() + at,
                        cut.bytes,
                        base.zip(cut.base.as_ref()),
                    );
                }
                offset += cut.bytes;
            }
            copies.run(&self.gpu.context, stream)?;

            let buffers = round::Buffers { plain: &plain.buffer, coded: &coded.buffer };
            let arrays: Vec<_> = places.into_iter().zip(cuts).collect();
            for (cut, (encoded, at)) in
                cuts.iter().zip(round::encode(&self.encoder, buffers, &based.buffer, &arrays)?)
            {
                pieces.push(coded.address() + at..coded.address() + at + encoded.entry.coded_bytes);
                ledger.record(cut, encoded);
            }
            put(&std::mem::take(&mut pieces))?;
            if listener(bytes).is_break() {
                return Err(Error::from_io(io::ErrorKind::Interrupted.into()));
            }
        }
        self.swap_slabs(slabs);
        let (end, summary) = ledger.finish()?;
        pieces.push(addresses_of(&end));
        put(&pieces).map(|()| summary)
    }

    /// Decodes the arrays, which follow one another in `targets`. Without targets it only verifies them.
    pub fn decompress(
        &self,
        stream: usize,
        source: &Archive,
        arrays: &[StoredArray],
        targets: Option<&Segments>,
    ) -> Result<()> {
        let Archive { archive, file, memory, base } = source;
        let is_resident = memory.as_ref().is_some_and(|memory| memory.is_on_device());
        let coded_bytes = |array: &StoredArray| array.coded.end - array.coded.start;
        let (mut hasher, mut offset, base) = (Hasher::new(), 0, base.as_ref().map(Py::get));

        let mut slabs = self.swap_slabs(Slabs::default());
        let [plain, _, coded] = &mut slabs;
        let round_bytes = if is_resident { LARGE_ROUND_BYTES } else { SMALL_ROUND_BYTES };
        for arrays in
            rounds(arrays, round_bytes, |array| array.entry.decoded_bytes.max(coded_bytes(array)))
        {
            let (places, bytes) =
                lay_out(arrays.iter().map(|array| array.entry.decoded_bytes), ALIGNMENT);
            let (coded_places, all_coded_bytes) = lay_out(arrays.iter().map(coded_bytes), 4);
            let (plain, coded) = (self.grown(plain, bytes)?, self.grown(coded, all_coded_bytes)?);
            let arrays: Vec<_> =
                places.into_iter().zip(coded_places).map(<[u64; 2]>::from).zip(arrays).collect();
            let mut copies = Copies::default();
            for &([_, at], array) in &arrays {
                let in_memory = memory.as_deref().map(|memory| (memory, array.coded.start));
                let read = |bytes: &mut _| {
                    file.read_exact_at(array.coded.start, bytes).map_err(Error::from_io)
                };
                // SAFETY: the slab was grown to hold the round.
                unsafe { copies.load(coded.address() + at, coded_bytes(array), in_memory, read) };
            }
            for &([at, _], array) in &arrays {
                // SAFETY: the slab was grown to hold the round.
                unsafe {
                    load_base(
                        &mut copies,
                        plain.address() + at,
                        array.entry.decoded_bytes,
                        base.zip(array.base.as_ref()),
                    )
                };
            }
            copies.run(&self.gpu.context, stream)?;

            let outcomes = round::decode(
                &self.gpu.decoder,
                round::Buffers { plain: &plain.buffer, coded: &coded.buffer },
                &arrays,
            )?;
            let mut copies = Copies::default();
            for (([at, _], array), outcome) in arrays.into_iter().zip(outcomes) {
                archive.conclude(&mut hasher, array, outcome)?;
                let bytes = array.entry.decoded_bytes;
                let pieces =
                    targets.map_or(Some(Vec::new()), |targets| targets.addresses(offset, bytes));
                for (to, place) in pieces.ok_or_else(unreachable_target)? {
                    let from = plain.address() + at + place.start as u64;
                    // SAFETY: the piece lies within the slab, and within a target that is borrowed and is writable.
                    unsafe { copies.add(Transfer { from, to, bytes: place.len() as u64 }) };
                }
                offset += bytes;
            }
            copies.run(&self.gpu.context, stream)?;
        }
        self.swap_slabs(slabs);
        Ok(())
    }
}

fn length_of(pieces: &[Range<u64>]) -> u64 {
    pieces.iter().map(|piece| piece.end - piece.start).sum()
}

fn unreachable_target() -> Error {
    gpu_error("CUDA cannot reach a target's memory")
}

/// Does what [`Copies::load`] does for an array's base, if it has one.
///
/// # Safety
///
/// The target lies within a slab that outlives `copies`.
unsafe fn load_base<'a>(
    copies: &mut Copies<'a>,
    to: u64,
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
