//! What the crate reads files through: by ranges from many threads, or as one stream that can seek.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::{Arc, Mutex, PoisonError};

/// Bytes that can be read a range at a time, from several threads at once: a file, or an object in a store.
///
/// It is implemented for [`File`](std::fs::File), for bytes in memory, and for a [`Mutex`] around anything that can
/// read and seek.
pub trait ReadAt: Send + Sync {
    /// Gives the number of bytes that there are.
    fn size(&self) -> io::Result<u64>;

    /// Fills `bytes` with those that start at `offset`, or fails.
    fn read_exact_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()>;

    /// Gives the number of unwanted bytes that are worth reading to spare one call. It is 0 by default, so that only
    /// what is wanted is read. Over a network, a few hundred thousand make a tile take one request and not dozens.
    fn largest_gap(&self) -> u64 {
        0
    }
}

impl ReadAt for [u8] {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    fn read_exact_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let mut cursor = io::Cursor::new(self);
        cursor.set_position(offset);
        cursor.read_exact(bytes)
    }
}

macro_rules! read_through {
    ($([$($generic:tt)*] $holder:ty),*) => {$(
        impl<$($generic)*> ReadAt for $holder {
            fn size(&self) -> io::Result<u64> {
                (**self).size()
            }

            fn read_exact_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
                (**self).read_exact_at(offset, bytes)
            }

            fn largest_gap(&self) -> u64 {
                (**self).largest_gap()
            }
        }
    )*};
}

read_through!([] Vec<u8>, [T: ReadAt + ?Sized] &T, [T: ReadAt + ?Sized] Box<T>, [T: ReadAt + ?Sized] Arc<T>);

impl<T: Read + Seek + Send> ReadAt for Mutex<T> {
    fn size(&self) -> io::Result<u64> {
        self.lock().unwrap_or_else(PoisonError::into_inner).seek(SeekFrom::End(0))
    }

    fn read_exact_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let mut file = self.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(bytes)
    }
}

#[cfg(any(unix, windows))]
impl ReadAt for std::fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    #[cfg(unix)]
    fn read_exact_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(self, bytes, offset)
    }

    #[cfg(windows)]
    fn read_exact_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let mut filled = 0;
        while filled < bytes.len() {
            let at = offset + filled as u64;
            match std::os::windows::fs::FileExt::seek_read(self, &mut bytes[filled..], at)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => filled += count,
            }
        }
        Ok(())
    }
}

/// A stream that can seek, as one trait, so that it can be a trait object.
pub trait ReadSeek: Read + Seek {}

impl<T: Read + Seek> ReadSeek for T {}
