//! Flushes a file to the disk while it is still being written, so that the flush at its end has little left to wait for.

use super::flush::flush_file;
use std::fs::File;
use std::io::{self, Write};
use std::sync::mpsc::{SyncSender, sync_channel};

/// A flush is asked for after every so many bytes.
const STRETCH_BYTES: usize = 8 << 20;

struct Watched<'a> {
    file: &'a File,
    /// This many bytes were written since the last request.
    unflushed: usize,
    requests: SyncSender<()>,
}

impl Write for Watched<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.unflushed += count;
        if self.unflushed >= STRETCH_BYTES {
            // A request that is still waiting covers these bytes too.
            self.requests.try_send(()).ok();
            self.unflushed = 0;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Lets `fill` write to the file, which another thread flushes meanwhile. The caller still flushes it at the end.
pub fn write_behind<T>(
    file: &File,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<T>,
) -> io::Result<T> {
    let (requests, received) = sync_channel(1);
    std::thread::scope(|scope| {
        let flush = move || received.iter().try_for_each(|()| flush_file(file));
        let flusher = std::thread::Builder::new().spawn_scoped(scope, flush)?;
        let filled = fill(&mut Watched { file, unflushed: 0, requests });
        // The system reports a failed write to only one flush, so the last one would not see it again.
        let flushed = flusher.join().expect("it does not panic");
        filled.and_then(|value| flushed.map(|()| value))
    })
}
