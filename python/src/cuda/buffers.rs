//! Opens a GPU in both APIs, and lends its loader buffers from a pool.

use super::driver::{Context, Event, Mapping};
use super::vulkan;
use l3_codec::dataset::{Dataset, Loader, LoaderOptions};
use l3_codec::gpu::{GpuDecoder, wgpu};
use pyo3::Python;
use std::borrow::Borrow;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// If this many returned buffers have the right size but may still be read by CUDA, the pool waits for the
/// oldest instead of allocating another.
const MAX_BUSY: usize = 3;
/// The pool keeps at most this many returned buffers, and frees the oldest. They pile up when batch sizes vary.
const MAX_RETURNED: usize = 32;

/// The ID of the process that has opened a GPU, or 0.
static GPU_PROCESS: AtomicU32 = AtomicU32::new(0);

pub(super) fn is_forked() -> bool {
    ![0, std::process::id()].contains(&GPU_PROCESS.load(Ordering::Relaxed))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One GPU, opened in both Vulkan and CUDA.
#[derive(Clone)]
pub struct Gpu {
    pub(super) decoder: Arc<GpuDecoder>,
    pub(super) context: Arc<Context>,
}

impl Gpu {
    /// Each GPU is opened once and never closed, because a driver can hang when devices come and go.
    pub fn shared(python: Python, ordinal: i32) -> Result<Self, String> {
        type Opened = (Arc<Context>, wgpu::Device, wgpu::Queue);
        static OPEN: Mutex<BTreeMap<i32, Opened>> = Mutex::new(BTreeMap::new());
        if is_forked() {
            return Err(crate::error::AFTER_FORK.into());
        }
        GPU_PROCESS.store(std::process::id(), Ordering::Relaxed);
        python.detach(|| {
            let mut open = lock(&OPEN);
            let (context, device, queue) = match open.get(&ordinal) {
                Some(opened) => opened.clone(),
                None => {
                    let context = Arc::new(Context::open(ordinal)?);
                    let (device, queue) = vulkan::open(context.uuid)?;
                    open.entry(ordinal).or_insert((context, device, queue)).clone()
                }
            };
            // Each loader gets its own decoder, so that the decoder's buffers are freed with the loader.
            Ok(Self { decoder: Arc::new(GpuDecoder::from_device(device, queue)), context })
        })
    }

    pub(super) fn new_slab(&self, size: u64) -> Result<Slab, String> {
        let (buffer, memory) = vulkan::exportable_buffer(&self.decoder, size)?;
        Ok(Slab { mapping: self.context.import(memory)?, buffer })
    }

    /// wgpu frees the memory of dropped buffers only then.
    pub(super) fn wait_until_idle(&self) {
        self.decoder.device().poll(wgpu::PollType::wait_indefinitely()).ok();
    }

    pub fn loader(
        self,
        dataset: Dataset,
        options: LoaderOptions,
    ) -> l3_codec::Result<(Loader<Lease>, Recycler)> {
        let pool = Arc::new(Pool { gpu: self.clone(), returned: Mutex::default() });
        let recycler = Recycler(pool.clone());
        Ok((
            self.decoder.loader_with(dataset, options, move |bytes| Ok(pool.lease(bytes)?))?,
            recycler,
        ))
    }
}

/// Prepares the memory of dropped tensors for its next use.
pub struct Recycler(Arc<Pool>);

impl Recycler {
    /// It makes calls that concern all of CUDA's streams, so no graph capture may be under way.
    pub fn recycle(&self) -> Result<(), String> {
        // This is declared first so that it is dropped after the lock is released, because freeing waits for CUDA.
        let _surplus: Vec<_>;
        let mut returned = lock(&self.0.returned);
        let surplus = returned.len().saturating_sub(MAX_RETURNED);
        _surplus = returned.drain(..surplus).collect();
        if returned.back().is_some_and(|(_, event)| event.is_none()) {
            let now = Arc::new(self.0.gpu.context.event_after_all_work()?);
            returned.iter_mut().for_each(|(_, event)| _ = event.get_or_insert_with(|| now.clone()));
        }
        Ok(())
    }
}

/// One allocation, as both APIs see it. The order of the fields drops CUDA's mapping first.
pub(super) struct Slab {
    mapping: Mapping,
    pub buffer: wgpu::Buffer,
}

impl Slab {
    /// The memory's address in CUDA's address space.
    pub fn address(&self) -> u64 {
        self.mapping.address
    }
}

struct Pool {
    gpu: Gpu,
    /// The slabs that no tensor uses, oldest first. Each one's event completes after all CUDA work that may
    /// read it. The [`Recycler`] records the event, so that dropping a tensor makes no CUDA call.
    returned: Mutex<VecDeque<(Slab, Option<Arc<Event>>)>>,
}

impl Pool {
    fn lease(self: &Arc<Self>, bytes: u64) -> Result<Lease, String> {
        let size = vulkan::allocation_size(bytes);
        let slab = match self.take_returned(size)? {
            Some((slab, event)) => event.wait().map(|()| slab)?,
            None => self.gpu.new_slab(size).or_else(|_| {
                // Returned slabs of other sizes may hold the memory.
                let returned = std::mem::take(&mut *lock(&self.returned));
                drop(returned);
                self.gpu.wait_until_idle();
                self.gpu.new_slab(size)
            })?,
        };
        Ok(Lease { slab: Some(slab), pool: Arc::downgrade(self) })
    }

    fn take_returned(&self, size: u64) -> Result<Option<(Slab, Arc<Event>)>, String> {
        let mut returned = lock(&self.returned);
        let fits = |(at, (slab, event)): (usize, &(Slab, Option<Arc<Event>>))| {
            Some((at, event.clone()?)).filter(|_| (size..=2 * size).contains(&slab.buffer.size()))
        };
        let fitting: Vec<_> = returned.iter().enumerate().filter_map(fits).collect();
        let Some((oldest, event)) = fitting.first().cloned() else { return Ok(None) };
        if fitting.len() < MAX_BUSY && !event.is_done()? {
            return Ok(None);
        }
        Ok(returned.remove(oldest).map(|(slab, _)| (slab, event)))
    }
}

/// The use of a slab for one field of one batch.
pub struct Lease {
    /// This is `None` only during `drop`.
    slab: Option<Slab>,
    pool: Weak<Pool>,
}

impl Lease {
    fn slab(&self) -> &Slab {
        self.slab.as_ref().expect("it is not dropped")
    }

    /// The memory's address in CUDA's address space.
    pub fn address(&self) -> usize {
        self.slab().address() as usize
    }

    /// The size of the memory, which may exceed what was asked for.
    pub fn bytes(&self) -> u64 {
        self.slab().buffer.size()
    }

    pub fn ordinal(&self) -> i32 {
        self.slab().mapping.context.ordinal
    }
}

impl Borrow<wgpu::Buffer> for Lease {
    fn borrow(&self) -> &wgpu::Buffer {
        &self.slab().buffer
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if is_forked() {
            return std::mem::forget(self.slab.take());
        }
        if let Some((pool, slab)) = self.pool.upgrade().zip(self.slab.take()) {
            lock(&pool.returned).push_back((slab, None));
        }
    }
}
