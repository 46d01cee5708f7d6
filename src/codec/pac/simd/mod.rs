//! The model with vector instructions, on several threads.

mod network;
mod sources;
mod streams;

use super::Progress;
use super::contexts::CONTEXTS;
use super::counts::{REGIONS, first_writer};
use super::matches::MATCHES;
use super::network::{ROWS, Row};
use super::range::RangeCoder;
use super::reference;
use super::syntax::Shape;
use crate::codec::simd::{Level, on_level, prefetch_line};
use crate::error::Result;
use crate::memory::zeroed_bytes;
use network::Network;
use rayon::prelude::*;
use sources::Slot;
use streams::{Model, Share, Stream};

/// With fewer streams than this, a thread would spend more time waiting for the others than working.
const LEAST_STREAMS_PER_THREAD: usize = 64;
/// A loop that writes to the tables asks for the memory of the stream that is this far ahead.
const AHEAD: usize = 6;

/// The parts of the model that are in use. The format has them all; a benchmark leaves one out to show what it gains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parts {
    /// Without it, all positions of the window count alike.
    pub ordered_mask: bool,
    /// Without them, every slot seems empty.
    pub counts: bool,
    /// Without them, no match is ever found.
    pub matches: bool,
}

impl Parts {
    /// This is the model that the format specifies.
    pub const ALL: Self = Self { ordered_mask: true, counts: true, matches: true };
}

/// What a stream writes after a step. The slots are by nibble, and then by context.
#[derive(Clone, Copy, Default)]
struct Writes {
    slots: [[Slot; CONTEXTS]; 2],
    places: [[u32; CONTEXTS]; 2],
    /// A nibble that was not counted has no slots to write.
    is_counted: [bool; 2],
    entries: [u32; MATCHES],
    byte: u8,
}

/// Starts to load a cache line. Nearly every access to the tables misses the cache, and this lets many overlap.
#[inline(always)]
fn prefetch<T: Copy>(value: &T) {
    prefetch_line(value, true);
    #[cfg(not(target_arch = "x86_64"))]
    std::hint::black_box(*value);
}

/// Does what [`reference::run`] does, on at most this many threads of the current rayon pool. With one it never enters
/// the pool, so the caller may hold a lock that the pool's tasks take.
pub(crate) fn run(
    (level, threads, parts): (Level, usize, Parts),
    shape: &Shape,
    plain: &mut [u8],
    coders: &mut [RangeCoder],
    progress: Progress,
) -> Result<()> {
    // The unit tests are compiled without vector code; see `on_level`.
    if cfg!(test) || matches!(level, Level::Scalar) {
        return reference::run(shape, plain, coders, progress);
    }
    let (mut slots, mut pointers) =
        (zeroed_bytes((16 << shape.table_bits) + 32)?, zeroed_bytes((16 << shape.table_bits) + 4)?);
    // A context's two slots then lie in one cache line.
    let skipped = slots.as_ptr().addr().wrapping_neg() % 32;
    let slots = &mut slots[skipped..].as_chunks_mut().0[..1 << shape.table_bits];
    let pointers = bytemuck::pod_align_to_mut::<u8, u32>(&mut pointers).1;

    let threads = threads.min(shape.streams() / LEAST_STREAMS_PER_THREAD).max(1);
    let share_streams = shape.streams().div_ceil(threads);
    let mut streams = vec![Stream::default(); shape.streams()];
    let mut writes = vec![Writes::default(); shape.streams()];
    let mut gradients: Vec<[Row; ROWS]> = vec![[[0; 16]; ROWS]; threads];
    let mut network = Network::new(parts);
    for step in 0..shape.steps() {
        let model = Model { shape: *shape, parts, step, plain, slots, pointers, network: &network };
        let shares = (streams.chunks_mut(share_streams).zip(coders.chunks_mut(share_streams)))
            .zip(writes.chunks_mut(share_streams).zip(&mut gradients))
            .zip((0..).step_by(share_streams))
            .map(|(((streams, coders), (writes, gradients)), first)| Share {
                first,
                streams,
                coders,
                writes,
                gradients,
            });
        for_each(
            threads,
            shares,
            |share| on_level!(level, simd => model.code(simd, share), unreachable!()),
        );

        let regions = slots.chunks_mut(slots.len() / REGIONS).enumerate();
        let others = [
            Commit::Pointers(pointers),
            Commit::Bytes(plain),
            Commit::Learning(&mut network, &mut gradients),
        ];
        let commits = regions.map(|(number, region)| Commit::Slots(number, region)).chain(others);
        for_each(threads, commits, |commit| commit.run(level, shape, step, &writes));
        progress(step + 1)?;
    }
    Ok(())
}

fn for_each<T: Send>(
    threads: usize,
    tasks: impl Iterator<Item = T>,
    run: impl Fn(T) + Send + Sync,
) {
    match threads {
        1 => tasks.for_each(run),
        _ => Vec::from_iter(tasks).into_par_iter().for_each(run),
    }
}

/// A part of what follows a step. The parts can run side by side.
enum Commit<'a> {
    /// This is the region of the table with this number.
    Slots(usize, &'a mut [Slot]),
    Pointers(&'a mut [u32]),
    Bytes(&'a mut [u8]),
    /// Each thread has its own gradients.
    Learning(&'a mut Network, &'a mut [[Row; ROWS]]),
}

impl Commit<'_> {
    fn run(self, level: Level, shape: &Shape, step: usize, writes: &[Writes]) {
        let writes_of = |stream: usize| &writes[stream & (writes.len() - 1)];
        match self {
            Self::Slots(number, region) => {
                let (first, last_place) = (first_writer(shape, step), region.len() - 1);
                for stream in first..first + writes.len() {
                    let (own, later) = (writes_of(stream), writes_of(stream + AHEAD));
                    let contexts = [0, 1].map(|own| 2 * (number % REGIONS) + own);
                    for nibble in 0..2 {
                        if later.is_counted[nibble] {
                            for context in contexts {
                                prefetch(
                                    &region[later.places[nibble][context] as usize & last_place],
                                );
                            }
                        }
                        if own.is_counted[nibble] {
                            for context in contexts {
                                region[own.places[nibble][context] as usize & last_place] =
                                    own.slots[nibble][context];
                            }
                        }
                    }
                }
            }
            // In this order, the greatest pointer is written last.
            Self::Pointers(pointers) => {
                for (stream, own) in writes.iter().enumerate() {
                    for (entry, later) in
                        own.entries.into_iter().zip(writes_of(stream + AHEAD).entries)
                    {
                        prefetch(&pointers[later as usize]);
                        pointers[entry as usize] = (step * writes.len() + stream) as u32;
                    }
                }
            }
            Self::Bytes(plain) => {
                for (stream, own) in plain.chunks_exact_mut(shape.steps()).zip(writes) {
                    // Writing what is there would take the cache line from the thread that codes the stream.
                    if stream[step] != own.byte {
                        stream[step] = own.byte;
                    }
                }
            }
            Self::Learning(network, gradients) => {
                on_level!(level, simd => network.learn(simd, step, gradients), unreachable!());
            }
        }
    }
}
