//! Copies between a slab and other memory, in order with the caller's CUDA stream.

use super::driver::{Context, Transfer};
use crate::segments::Segments;
use l3_codec::gpu::round::gpu_error;
use l3_codec::memory::zeroed_bytes;
use l3_codec::{Error, Result};
use rayon::prelude::*;
use std::ops::Add;

/// About this many bytes wait on the host at a time, however large the round is.
const STAGED_BYTES: u64 = 48 << 20;

/// A byte of an allocation. CUDA refuses a copy that runs from one allocation into the next, even if they touch.
#[derive(Clone, Copy, PartialEq)]
pub struct Address {
    allocation: u64,
    offset: u64,
}

impl Address {
    pub fn start_of(allocation: u64) -> Self {
        Self { allocation, offset: 0 }
    }

    pub fn on_host(bytes: *const [u8]) -> Self {
        Self::start_of(bytes.expose_provenance() as u64)
    }
}

impl Add<u64> for Address {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

/// Fills the bytes of one array on the host.
type Fill<'a> = Box<dyn FnOnce(&mut [u8]) -> Result<()> + Send + 'a>;

/// Copies that wait to be made. The memory that they name is borrowed for as long.
pub struct Copies<'a> {
    context: &'a Context,
    stream: usize,
    /// Each has its source, its target and its length.
    direct: Vec<(Address, Address, u64)>,
    /// These bytes must first be read on the host. Each has its target and its length.
    loads: Vec<(Address, u64, Fill<'a>)>,
    /// These bytes must pass through the host. Each has its source, its length, and its target with an offset there.
    stores: Vec<(Address, u64, &'a Segments, u64)>,
}

impl<'a> Copies<'a> {
    pub fn new(context: &'a Context, stream: usize) -> Self {
        Self { context, stream, direct: Vec::new(), loads: Vec::new(), stores: Vec::new() }
    }

    /// Adds a copy. One that continues the last is joined to it, since each costs microseconds.
    ///
    /// # Safety
    ///
    /// Both ranges stay valid until [`Self::run`] has returned, and nothing holds a reference to the target until then.
    pub unsafe fn add(&mut self, from: Address, to: Address, bytes: u64) {
        match self.direct.last_mut() {
            Some((source, target, length))
                if (*source + *length, *target + *length) == (from, to) =>
            {
                *length += bytes
            }
            _ => self.direct.extend((bytes > 0).then_some((from, to, bytes))),
        }
    }

    /// Copies `bytes` to a slab. They come from this offset of `memory` if CUDA can reach that, and else from `fill`.
    ///
    /// # Safety
    ///
    /// The target lies within a slab that outlives `self`.
    pub unsafe fn load(
        &mut self,
        to: Address,
        bytes: u64,
        memory: Option<(&'a Segments, u64)>,
        fill: impl FnOnce(&mut [u8]) -> Result<()> + Send + 'a,
    ) {
        let ordinal = self.context.ordinal;
        let Some(pieces) = memory.and_then(|(memory, at)| memory.addresses(at, bytes, ordinal))
        else {
            return self.loads.push((to, bytes, Box::new(fill)));
        };
        for (segment, offset, place) in pieces {
            let from = Address::start_of(segment) + offset as u64;
            // SAFETY: the caller vouches for the target, and the segments are borrowed.
            unsafe { self.add(from, to + place.start as u64, place.len() as u64) };
        }
    }

    /// Copies `bytes` from a slab to the offset `at` of `memory`.
    ///
    /// # Safety
    ///
    /// The source lies within a slab that outlives `self`, and `memory` is writable.
    pub unsafe fn store(&mut self, from: Address, bytes: u64, memory: &'a Segments, at: u64) {
        let Some(pieces) = memory.addresses(at, bytes, self.context.ordinal) else {
            return self.stores.push((from, bytes, memory, at));
        };
        for (segment, offset, place) in pieces {
            let to = Address::start_of(segment) + offset as u64;
            // SAFETY: the caller vouches for the source, and the segments are borrowed.
            unsafe { self.add(from + place.start as u64, to, place.len() as u64) };
        }
    }

    /// Makes the copies after the work that the stream already has, and waits for them.
    pub fn run(self) -> Result<()> {
        let Self { context, stream, direct, mut loads, stores } = self;
        let copy = |copies: &[(Address, Address, u64)]| {
            let transfers = copies.iter().map(|&(from, to, bytes)| Transfer {
                from: from.allocation + from.offset,
                to: to.allocation + to.offset,
                bytes,
            });
            // SAFETY: `add`, `load` and `store` ask for valid ranges, and each buffer below outlives its copy.
            unsafe { context.copy(transfers, stream) }.map_err(gpu_error)
        };
        if !direct.is_empty() {
            copy(&direct)?;
        }
        while !loads.is_empty() {
            let mut total = 0;
            let fitting = loads.iter().take_while(|(_, bytes, _)| {
                total += bytes;
                total <= STAGED_BYTES
            });
            let count = fitting.count().max(1);
            let read = |(to, bytes, fill): (Address, u64, Fill)| {
                let mut host = zeroed_bytes(bytes as usize)?;
                fill(&mut host).map(|()| (to, host))
            };
            let staged = loads.par_drain(..count).map(read).collect::<Result<Vec<_>>>()?;
            let upload =
                |(to, host): &(_, Vec<u8>)| (Address::on_host(&host[..]), *to, host.len() as u64);
            copy(&Vec::from_iter(staged.iter().map(upload)))?;
        }
        for (from, bytes, memory, at) in stores {
            let mut host = zeroed_bytes(bytes as usize)?;
            copy(&[(from, Address::on_host(&raw mut host[..]), bytes)])?;
            memory.write_at(at, &host).map_err(Error::from_io)?;
        }
        Ok(())
    }
}
