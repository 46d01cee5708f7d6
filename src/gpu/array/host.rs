//! Arrays that come from host memory, or go to it.

use super::super::plan::ALIGNMENT;
use super::super::ring::Slot;
use super::super::submit::{Download, device_lost};
use super::super::{GpuDecoder, block_on, per_image};
use super::{ArrayRead, GpuArray, ResidentArray, check_length};
use crate::codec::rans::syntax::{BLOCK_ELEMENTS, CodedArray};
use crate::cpu::array::{check_range, verify};
use crate::error::{Error, Result};
use rayon::prelude::*;

/// Arrays share a buffer up to this size.
const SHARED_BYTES: u64 = 256 << 20;
/// The most decoded bytes that cross to the host at once.
const ROUND_BYTES: u64 = 64 << 20;

/// A part of a read to host memory.
struct Piece<'a> {
    read: usize,
    coded: &'a CodedArray<'a>,
    first: u64,
    raw: &'a mut [u8],
}

impl Piece<'_> {
    fn elements(&self) -> u64 {
        (self.raw.len() / self.coded.model.dtype.bytes()) as u64
    }

    fn blocks(&self) -> std::ops::Range<usize> {
        let size = BLOCK_ELEMENTS as u64;
        (self.first / size) as usize..(self.first + self.elements()).div_ceil(size) as usize
    }

    /// Of the scratch buffer. A short piece counts for its blocks, as those are uploaded.
    fn room(&self) -> u64 {
        let last = self.coded.bytes_in(self.blocks().end - 1);
        ((last.end - self.coded.bytes_in(self.blocks().start).start) as u64).next_multiple_of(16)
    }
}

impl GpuDecoder {
    /// Verifies coded arrays and keeps them on the GPU. They cross with the queue's next submission.
    ///
    /// Each starts at a multiple of 256 bytes, in a buffer that it may share with the others, and must
    /// fit the device's `max_buffer_size`.
    pub fn upload_arrays(&self, arrays: &[impl AsRef<[u8]> + Sync]) -> Vec<Result<ResidentArray>> {
        let largest = self.link.limits.max_buffer_size / 16 * 16;
        let open = |bytes| {
            self.link.check_compute()?;
            let coded = CodedArray::parse(bytes, &self.limits)?;
            check_length(coded.model.dtype, coded.elements)?;
            if bytes.len() as u64 > largest {
                return Err(Error::too_large(format!(
                    "the coded array takes {} bytes, and this GPU's buffers hold {largest}",
                    bytes.len()
                )));
            }
            verify(&coded).map(|()| coded)
        };
        let opened: Vec<_> = arrays.par_iter().map(|bytes| open(bytes.as_ref())).collect();
        let staged = self.stage(opened, |bytes| Slot::resident(&self.link, bytes));
        per_image(arrays.len(), staged.map(|(arrays, _)| arrays))
    }

    /// Gives each array or its failure, and the slots that `take` gave, filled and unmapped.
    fn stage(
        &self,
        arrays: Vec<Result<CodedArray>>,
        take: impl Fn(u64) -> Result<Slot>,
    ) -> Result<(Vec<Result<ResidentArray>>, Vec<Slot>)> {
        let (mut sizes, shared) = (Vec::<u64>::new(), self.link.binding_limit().min(SHARED_BYTES));
        let mut place = |coded: &CodedArray| {
            let bytes = coded.bytes.len() as u64;
            if sizes.last().is_none_or(|size| size.next_multiple_of(ALIGNMENT) + bytes > shared) {
                sizes.push(0);
            }
            let (slot, at) = (sizes.len() - 1, sizes[sizes.len() - 1].next_multiple_of(ALIGNMENT));
            sizes[slot] = at + bytes;
            (slot, at..at + bytes)
        };
        let placed: Vec<_> =
            arrays.into_iter().map(|coded| coded.map(|coded| (place(&coded), coded))).collect();
        let slots = sizes.into_iter().map(take).collect::<Result<Vec<_>>>()?;
        let write = |((slot, bytes), coded): ((usize, std::ops::Range<u64>), CodedArray)| {
            let Slot { host, device, .. } = &slots[slot];
            host.get_mapped_range_mut(bytes.clone())
                .map_err(device_lost)?
                .copy_from_slice(coded.bytes);
            ResidentArray::new(device, bytes, coded.model.dtype, coded.elements)
        };
        let arrays = placed.into_iter().map(|placed| placed.and_then(write)).collect();
        self.link.guarded(|| slots.iter().for_each(|slot| slot.host.unmap()))?;
        Ok((arrays, slots))
    }

    /// What [`Decoder::decode_array_into`](crate::Decoder::decode_array_into) does on a GPU, for each
    /// array with its first element and its output. Only the blocks under the outputs cross.
    pub(crate) fn read_arrays(&self, reads: Vec<(&CodedArray, u64, &mut [u8])>) -> Vec<Result<()>> {
        if let Err(error) = self.link.check_compute() {
            return vec![Err(error); reads.len()];
        }
        let most = (self.link.binding_limit() / 2).min(ROUND_BYTES);
        let (mut verdicts, mut rounds, mut filled) = (Vec::new(), Vec::<Vec<Piece>>::new(), most);
        for (read, (coded, mut first, raw)) in reads.into_iter().enumerate() {
            let elements = coded.model.dtype.elements_in(raw.len());
            verdicts.push(elements.and_then(|count| check_range(coded.elements, first, count)));
            for raw in raw.chunks_mut(most as usize / 32 * 16).filter(|_| verdicts[read].is_ok()) {
                let piece = Piece { read, coded, first, raw };
                if filled + piece.room() > most {
                    rounds.push(Vec::new());
                    filled = 0;
                }
                (first, filled) = (first + piece.elements(), filled + piece.room());
                rounds.last_mut().expect("one was begun").push(piece);
            }
        }
        for mut round in rounds {
            let results = per_image(round.len(), block_on(self.read_round(&mut round)).flatten());
            for (piece, result) in round.iter().zip(results) {
                verdicts[piece.read] = verdicts[piece.read].clone().and(result);
            }
        }
        verdicts
    }

    async fn read_round(&self, round: &mut [Piece<'_>]) -> Result<Vec<Result<()>>> {
        let excerpts: Vec<_> =
            round.par_iter().map(|piece| piece.coded.excerpt(piece.blocks())).collect();
        let open = |bytes| CodedArray::parse(bytes, &self.limits);
        let opened = excerpts.iter().map(|bytes| open(bytes.as_deref().map_err(Error::clone)?));
        let (arrays, slots) =
            self.stage(opened.collect(), |bytes| self.coded.take(&self.link, bytes))?;

        let bytes = round.iter().map(Piece::room).sum();
        let (scratch, mut end) = (self.scratch_of(bytes)?, 0);
        let pair = |(piece, coded): (&Piece, Result<ResidentArray>)| {
            let at = end;
            end += piece.room();
            let coded = ResidentArray { first_block: piece.blocks().start as u32, ..coded? };
            let output = GpuArray::new(&scratch, at, coded.dtype, piece.elements())?;
            Ok((coded, piece.first % BLOCK_ELEMENTS as u64, output))
        };
        let pairs: Vec<Result<_>> = round.iter().zip(arrays).map(pair).collect();
        let reads = pairs
            .iter()
            .flatten()
            .map(|(coded, first, output)| ArrayRead::range(coded, *first, output));
        let work = self.prepare_reads(&reads.collect::<Vec<_>>(), slots)?;
        let (verdicts, views) =
            self.run(work, vec![Download { buffer: scratch, bytes: 0..bytes }]).await?;

        let mut verdicts = verdicts.into_iter();
        let receive = |(piece, pair): (&mut Piece, Result<(_, _, GpuArray)>)| {
            let at = pair?.2.offset as usize;
            verdicts.next().expect("one for each read")?;
            piece.raw.copy_from_slice(&views[0][at..][..piece.raw.len()]);
            Ok(())
        };
        Ok(round.iter_mut().zip(pairs).map(receive).collect())
    }
}
