//! Allocations whose size depends on the input. Not part of the public API.
//!
//! Rust aborts the process when an ordinary allocation fails. So every large allocation either goes
//! through this module, or follows [`check_available`]. Each of them also leaves room for the small
//! allocations that come after it.

use crate::error::{Error, Result};
use std::io::{self, Cursor, Seek, SeekFrom, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The bytes that must remain free after a large allocation, for threads' stacks and scratch space.
const HEADROOM: usize = 32 << 20;
/// Smaller allocations come out of the headroom, which spares them two system calls.
const LARGE: usize = 4 << 20;
/// With this many bytes free, memory is far from running out.
const PLENTY: usize = 1 << 30;

fn out_of_memory(bytes: usize) -> Error {
    Error::too_large(format!("not enough memory for {bytes} bytes"))
        .caused_by(io::Error::from(io::ErrorKind::OutOfMemory))
}

/// Asks the system for pages, and gives them back untouched. A browser has no such call.
fn could_map(bytes: usize) -> bool {
    cfg!(target_family = "wasm") || memmap2::MmapMut::map_anon(bytes).is_ok()
}

/// Whether `wanted` bytes and the headroom are free, just after `taken` bytes were allocated.
///
/// Asking the system stalls all threads, so it is first asked for `PLENTY`. If it has that, allocations count
/// against the answer until it is used up.
fn has_room(taken: usize, wanted: usize) -> bool {
    static KNOWN_FREE: AtomicUsize = AtomicUsize::new(0);
    let spend = |free: usize| free.checked_sub(taken.saturating_add(wanted));
    if KNOWN_FREE.fetch_update(Relaxed, Relaxed, spend).is_ok() {
        return true;
    }
    // Half of it is left for allocations that do not come through here.
    let has_plenty = could_map(wanted.saturating_add(PLENTY));
    KNOWN_FREE.store(if has_plenty { PLENTY / 2 } else { 0 }, Relaxed);
    has_plenty || could_map(wanted.saturating_add(HEADROOM))
}

/// Fails unless `bytes` could be allocated now. Call it before code that allocates them and cannot fail,
/// such as another crate's codec. Another thread may still take the memory first.
pub fn check_available(bytes: usize) -> Result<()> {
    if bytes >= LARGE && !has_room(0, bytes) {
        return Err(out_of_memory(bytes));
    }
    Ok(())
}

/// Allocates `length` zeros.
pub fn zeroed_bytes(length: usize) -> Result<Vec<u8>> {
    match bytemuck::try_zeroed_vec(length) {
        Ok(bytes) if length < LARGE || has_room(length, 0) => Ok(bytes),
        _ => Err(out_of_memory(length)),
    }
}

/// Makes room for exactly `more` further bytes, unless there is room already.
pub fn reserve(bytes: &mut Vec<u8>, more: usize) -> Result<()> {
    let total = bytes.len().saturating_add(more);
    if total > bytes.capacity()
        && (bytes.try_reserve_exact(more).is_err() || (total >= LARGE && !has_room(more, 0)))
    {
        return Err(out_of_memory(total));
    }
    Ok(())
}

/// A file in memory. Writing to it fails with `OutOfMemory` where writing to a `Vec` would abort.
#[derive(Debug, Default)]
pub struct MemoryFile {
    cursor: Cursor<Vec<u8>>,
    failure: Option<Error>,
}

impl MemoryFile {
    /// Gives up what was written. It fails if any write did, as some encoders ignore their last one.
    pub fn into_bytes(self) -> Result<Vec<u8>> {
        self.failure.map_or(Ok(self.cursor.into_inner()), Err)
    }
}

impl Write for MemoryFile {
    fn write(&mut self, new: &[u8]) -> io::Result<usize> {
        let end = (self.cursor.position() as usize).saturating_add(new.len());
        let bytes = self.cursor.get_mut();
        if end > bytes.capacity() {
            let more = (end - bytes.len()).max(bytes.len() / 4).max(4096);
            if let Err(error) = reserve(bytes, more) {
                self.failure = Some(error.clone());
                return Err(io::Error::new(io::ErrorKind::OutOfMemory, error));
            }
        }
        self.cursor.write(new)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for MemoryFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.cursor.seek(to)
    }
}
