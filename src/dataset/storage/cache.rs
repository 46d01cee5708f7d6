//! A local folder of bounded size that keeps files from an object store.
//!
//! Training reads every sample once in each epoch. If the dataset is larger than the cache, dropping the file that was
//! used longest ago would mostly drop files before they are used again. So a full cache drops only files that have not
//! been used since it was opened, and then takes no more.
//!
//! Processes share the folder through a *ledger*: a file that holds the bytes in use, and that is locked to change them.

use super::ranged::io_error_at;
use crate::error::Result;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

/// Files are deleted only within this subfolder, so that nothing else in the user's folder is at risk.
const SUBFOLDER: &str = "l3-cache";
const LEDGER: &str = "ledger";
/// A file takes a multiple of this many bytes on most disks.
const DISK_BLOCK: u64 = 4096;

pub(crate) struct Cache {
    folder: PathBuf,
    limit: u64,
    opened: SystemTime,
    takes_more: AtomicBool,
    warning: Mutex<Option<String>>,
}

fn room_for(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(DISK_BLOCK)
}

impl Cache {
    /// Creates the folder if need be, and shrinks it to `limit` bytes.
    pub fn open(folder: &Path, limit: u64) -> Result<Self> {
        let open = || {
            let folder = std::path::absolute(folder)?.join(SUBFOLDER);
            fs::create_dir_all(&folder)?;
            let (opened, warning) = (SystemTime::now(), Mutex::default());
            let cache = Self { folder, limit, opened, takes_more: true.into(), warning };
            cache.with_ledger(|used| if used > limit { cache.evict(limit) } else { Ok(used) })?;
            Ok(cache)
        };
        open().map_err(io_error_at(format_args!("the cache {}", folder.display())))
    }

    /// A file's name starts with hex digits. The first two choose its folder, so that no folder gets huge.
    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(&name[..2]).join(name)
    }

    /// Gives a file if it has this length. It may be damaged or unfinished, so the caller must verify it.
    pub fn get(&self, name: &str, length: u64) -> Option<Vec<u8>> {
        let mut file = File::options().read(true).write(true).open(self.path(name)).ok()?;
        let mut bytes = crate::memory::zeroed_bytes(length.try_into().ok()?).ok()?;
        file.read_exact(&mut bytes).ok()?;
        // If this fails, the file is only dropped sooner.
        file.set_modified(SystemTime::now()).ok();
        Some(bytes)
    }

    /// Keeps a file if there is room. A failure, such as a full disk, ends all writing and leaves a warning.
    pub fn put(&self, name: &str, bytes: &[u8]) {
        if let Err(error) = self.write(&self.path(name), bytes)
            && self.takes_more.swap(false, Ordering::Relaxed)
        {
            let warning =
                format!("the cache {} takes no more files: {error}", self.folder.display());
            log::warn!("{warning}");
            *self.warning.lock().unwrap_or_else(PoisonError::into_inner) = Some(warning);
        }
    }

    pub fn take_warning(&self) -> Option<String> {
        self.warning.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let (room, mut file) = (room_for(bytes.len() as u64), None);
        if room > self.limit || !self.takes_more.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.with_ledger(|mut used| {
            let is_new = !path.exists();
            if is_new && used.saturating_add(room) > self.limit {
                // Listing the folder is slow, so a tenth of it is freed at once.
                used = self.evict((self.limit - room).min(self.limit / 10 * 9))?;
                if used + room > self.limit {
                    self.takes_more.store(false, Ordering::Relaxed);
                    return Ok(used);
                }
            }
            // The file gets its length while the ledger is locked, so that another process's count includes it.
            fs::create_dir_all(crate::files::folder_of(path))?;
            file.insert(File::create(path)?).set_len(bytes.len() as u64)?;
            Ok(if is_new { used + room } else { used })
        })?;
        file.map_or(Ok(()), |mut file| file.write_all(bytes))
    }

    /// Locks the ledger, and replaces its count with what `change` makes of it.
    fn with_ledger(&self, change: impl FnOnce(u64) -> io::Result<u64>) -> io::Result<()> {
        let path = self.folder.join(LEDGER);
        let mut ledger =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        ledger.lock()?;
        let update = || {
            let mut count = [0; 8];
            let used = match ledger.read_exact(&mut count) {
                Ok(()) => u64::from_le_bytes(count),
                Err(_) => self.evict(u64::MAX)?,
            };
            let used = change(used)?;
            ledger.rewind()?;
            ledger.write_all(&used.to_le_bytes())
        };
        let outcome = update();
        // Closing the file would not unlock it if the process has forked meanwhile.
        // A failure is ignored: Wine reports a false one, and nothing else could be done.
        ledger.unlock().ok();
        outcome
    }

    /// Deletes files that are unused since the cache was opened, oldest first, until `wanted` bytes are left or no
    /// such file is. It gives the bytes that are left.
    fn evict(&self, wanted: u64) -> io::Result<u64> {
        let mut files = Vec::new();
        for entry in walkdir::WalkDir::new(&self.folder).min_depth(2).max_depth(2) {
            let entry = entry?;
            let metadata = entry.metadata()?;
            files.push((metadata.modified()?, room_for(metadata.len()), entry.into_path()));
        }
        files.sort();
        let mut used = files.iter().map(|(_, room, _)| room).sum();
        for (modified, room, path) in files {
            if used <= wanted || modified >= self.opened {
                break;
            }
            fs::remove_file(path)?;
            used -= room;
        }
        Ok(used)
    }
}
