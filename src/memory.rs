//! Allocations whose size depends on the input. Not part of the public API.
//!
//! Rust aborts the process when an ordinary allocation fails. So every large allocation either goes
//! through this module, or follows [`check_available`]. Each of them also leaves room for the small
//! allocations that come after it.

use crate::error::{Error, Result};
use std::io::{self, Cursor, Seek, SeekFrom, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// The bytes that must remain free after a large allocation, for threads' stacks and scratch space.
const HEADROOM: usize = 32 << 20;
/// Smaller allocations come out of the headroom, which spares them two system calls.
const LARGE: usize = 4 << 20;
/// With this many bytes free, memory is far from running out.
const PLENTY: usize = 1 << 30;
/// The rest of the process is unlikely to take half of `PLENTY` within this time.
const FRESH: Duration = Duration::from_millis(20);

fn out_of_memory(bytes: usize) -> Error {
    Error::too_large(format!("not enough memory for {bytes} bytes"))
        .caused_by(io::Error::from(io::ErrorKind::OutOfMemory))
}

/// Whether `wanted` bytes and the headroom are free, just after `taken` bytes were allocated.
///
/// Asking the system stalls all threads. So if it says that `PLENTY` is free, half of that is granted without
/// asking again, for as long as the answer is fresh.
fn has_room(taken: usize, wanted: usize) -> bool {
    // A browser can neither be asked nor tell the time.
    if cfg!(target_family = "wasm") {
        return true;
    }
    static KNOWN_FREE: Mutex<Option<(Instant, usize)>> = Mutex::new(None);
    let could_map = |bytes: usize| memmap2::MmapMut::map_anon(wanted.saturating_add(bytes)).is_ok();
    // It never waits for the lock, which a thread may have held when this process was forked.
    let Ok(mut known) = KNOWN_FREE.try_lock() else { return could_map(HEADROOM) };
    if let Some((asked, free)) = &mut *known
        && asked.elapsed() < FRESH
        && let Some(left) = free.checked_sub(taken.saturating_add(wanted))
    {
        *free = left;
        return true;
    }
    *known = could_map(PLENTY).then(|| (Instant::now(), PLENTY / 2));
    known.is_some() || could_map(HEADROOM)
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
        Ok(bytes) if length < LARGE => Ok(bytes),
        Ok(mut bytes) if has_room(length, 0) => {
            ask_for_huge_pages(&mut bytes);
            Ok(bytes)
        }
        _ => Err(out_of_memory(length)),
    }
}

/// The first write to each page of new memory costs a fault, which takes longer than decoding the page does. Linux can
/// use pages of 2 MiB instead of 4 KiB, but most systems do so only on request.
#[cfg(target_os = "linux")]
fn ask_for_huge_pages(bytes: &mut [u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    let pages = bytes[skipped..].as_chunks_mut::<HUGE_PAGE>().0;
    // SAFETY: the range lies within `bytes`, and this advice changes neither its content nor who may access it. If the
    // system refuses, the pages stay small.
    #[allow(unsafe_code)]
    unsafe {
        libc::madvise(pages.as_mut_ptr().cast(), size_of_val(pages), libc::MADV_HUGEPAGE);
    }
}

#[cfg(not(target_os = "linux"))]
fn ask_for_huge_pages(_: &mut [u8]) {}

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
