//! Copies between a slab and other memory, in order with the caller's CUDA stream.

use super::driver::{Context, Transfer};
use crate::segments::Segments;
use l3_codec::Result;
use l3_codec::gpu::round::gpu_error;
use l3_codec::memory::zeroed_bytes;
use rayon::prelude::*;

/// Fills the bytes of one array on the host.
type Fill<'a> = Box<dyn FnOnce(&mut [u8]) -> Result<()> + Send + 'a>;

/// Copies that wait to be made. The memory that they name is borrowed for as long.
#[derive(Default)]
pub struct Copies<'a> {
    transfers: Vec<Transfer>,
    /// These bytes must first be read on the host. Each has its address on the GPU and its length.
    staged: Vec<(u64, u64, Fill<'a>)>,
}

impl<'a> Copies<'a> {
    /// Adds a copy. One that continues the last is joined to it, since each costs microseconds.
    ///
    /// # Safety
    ///
    /// Both ranges stay valid until [`Self::run`] has returned, and nothing holds a reference to the target until then.
    pub unsafe fn add(&mut self, transfer: Transfer) {
        match self.transfers.last_mut() {
            Some(last)
                if (last.from + last.bytes, last.to + last.bytes)
                    == (transfer.from, transfer.to) =>
            {
                last.bytes += transfer.bytes
            }
            _ => self.transfers.extend(Some(transfer).filter(|transfer| transfer.bytes > 0)),
        }
    }

    /// Copies `bytes` to the address `to`. They come from this offset of `memory` if CUDA can reach that, and else from `fill`.
    ///
    /// # Safety
    ///
    /// The target lies within a slab that outlives `self`.
    pub unsafe fn load(
        &mut self,
        to: u64,
        bytes: u64,
        memory: Option<(&'a Segments, u64)>,
        fill: impl FnOnce(&mut [u8]) -> Result<()> + Send + 'a,
    ) {
        let Some(pieces) = memory.and_then(|(memory, offset)| memory.addresses(offset, bytes))
        else {
            return self.staged.push((to, bytes, Box::new(fill)));
        };
        for (from, place) in pieces {
            // SAFETY: the caller vouches for the target, and the segments are borrowed.
            unsafe {
                self.add(Transfer { from, to: to + place.start as u64, bytes: place.len() as u64 })
            };
        }
    }

    /// Makes the copies after the work that the stream already has, and waits for them.
    pub fn run(mut self, context: &Context, stream: usize) -> Result<()> {
        let read = |(to, bytes, fill): (u64, u64, Fill)| {
            let mut host = zeroed_bytes(bytes as usize)?;
            fill(&mut host).map(|()| (to, host))
        };
        let staged = std::mem::take(&mut self.staged)
            .into_par_iter()
            .map(read)
            .collect::<Result<Vec<_>>>()?;
        let uploads = staged.iter().map(|(to, host)| Transfer {
            from: host.as_ptr().expose_provenance() as u64,
            to: *to,
            bytes: host.len() as u64,
        });
        self.transfers.extend(uploads);
        // SAFETY: `add` and `load` ask for valid ranges, and `staged` lives until the copies are done.
        unsafe { context.copy(&self.transfers, stream) }.map_err(gpu_error)
    }
}
