//! Starts a file on its way to the disk while it is still being written.

use std::fs::File;
use std::io::{self, Write};

/// The disk is given work after every so many bytes.
const STRETCH_BYTES: u64 = 4 << 20;

/// Writes a new file from its start. The flush at its end then has little left to wait for.
#[derive(Debug)]
pub struct WriteBehind<'a> {
    file: &'a mut File,
    /// The disk has been given the bytes before `started`, and `written` counts them all.
    started: u64,
    written: u64,
}

impl<'a> WriteBehind<'a> {
    /// Takes an empty file.
    pub fn new(file: &'a mut File) -> Self {
        Self { file, started: 0, written: 0 }
    }
}

impl Write for WriteBehind<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.written += count as u64;
        let stretch = self.written / STRETCH_BYTES * STRETCH_BYTES - self.started;
        if stretch > 0 {
            start_writing(self.file, self.started, stretch);
            self.started += stretch;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[cfg(target_os = "linux")]
fn start_writing(file: &File, offset: u64, length: u64) {
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
    // SAFETY: the call takes only numbers, and the file is open. If it fails, the flush at the end does the work.
    #[allow(unsafe_code)]
    unsafe {
        libc::sync_file_range(descriptor, offset as _, length as _, libc::SYNC_FILE_RANGE_WRITE);
    }
}

#[cfg(not(target_os = "linux"))]
fn start_writing(_: &File, _: u64, _: u64) {}
