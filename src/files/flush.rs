//! Flushes files and their names to the disk, as far as the file system can.

use std::fs::File;
use std::io;
use std::path::Path;

/// Whether a call failed because the file system lacks it. SMB, exFAT and FUSE each say so in their own way.
pub(super) fn is_unsupported(error: &io::Error) -> bool {
    // On macOS this is not the `EOPNOTSUPP` that Rust takes for `Unsupported`.
    #[cfg(unix)]
    if rustix::io::Errno::from_io_error(error) == Some(rustix::io::Errno::NOTSUP) {
        return true;
    }
    matches!(error.kind(), io::ErrorKind::Unsupported | io::ErrorKind::InvalidInput)
}

fn warn_once(cause: &io::Error) {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        log::warn!("the file system cannot flush its writes ({cause}); a power cut may lose them")
    });
}

pub(crate) fn flush_file(file: &File) -> io::Result<()> {
    let flushed = file.sync_all();
    // On macOS, `sync_all` is `F_FULLFSYNC`, which fewer file systems have than a plain `fsync`.
    #[cfg(unix)]
    let flushed = match flushed {
        Err(error) if is_unsupported(&error) => rustix::fs::fsync(file).map_err(io::Error::from),
        other => other,
    };
    match flushed {
        Err(error) if is_unsupported(&error) => warn_once(&error),
        other => other?,
    }
    Ok(())
}

/// Makes the names in a folder survive a power cut. Windows has no such call, and journals names instead.
pub(crate) fn flush_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) {
        match File::open(folder) {
            // A write-only folder accepts files, but cannot be opened.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => warn_once(&error),
            opened => flush_file(&opened?)?,
        }
    }
    Ok(())
}
