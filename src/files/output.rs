//! Writes files whole or not at all, and never over an input or another output of the same job.

use super::flush::{flush_file, flush_folder, is_unsupported};
use soft_canonicalize::soft_canonicalize;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use tempfile::TempPath;
use unicode_normalization::UnicodeNormalization;

/// The extension of a file that is being written. One remains only if the process is killed.
pub const UNFINISHED: &str = "l3-unfinished";

/// The names are spread over this many locks, because one is held while a file is renamed.
const LOCKS: usize = 64;

/// The folder that holds a file.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Gives the one absolute path of a file or folder, with links and `..` resolved. It need not exist yet.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    // After a `..` that leaves a missing folder, the first pass no longer looks for links.
    soft_canonicalize(soft_canonicalize(path)?)
}

/// Like [`resolve`], but it does not follow a link in the last component, since a rename replaces the link and not its target.
pub fn resolve_name(path: &Path) -> io::Result<PathBuf> {
    match path.file_name() {
        Some(name) => Ok(resolve(folder_of(path))?.join(name)),
        None => resolve(path),
    }
}

/// A hash that is the same for all spellings that some file system takes for one name: it ignores case, and
/// how accents are composed.
fn spelling_hash(path: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    for letter in path.to_string_lossy().nfd().flat_map(char::to_uppercase) {
        letter.to_lowercase().for_each(|folded| folded.hash(&mut hasher));
    }
    hasher.finish()
}

/// Whether writing to `path` would replace `other`. Both are resolved.
///
/// The paths may differ only in case or accents, like `a/x` and `a/X`, which some file systems treat as one
/// name. So this finds the first component that differs, and lists the folder that holds it. If the listing has
/// both spellings, they are different files. Comparing inode numbers would not work on FUSE or exFAT.
fn would_replace(path: &Path, other: &Path) -> io::Result<bool> {
    let shared = path.iter().zip(other).take_while(|(one, two)| one == two).count();
    let (Some(one), Some(two)) = (path.iter().nth(shared), other.iter().nth(shared)) else {
        return Ok(path == other);
    };
    if path.symlink_metadata().is_err() {
        return Ok(false);
    }
    let mut listed = 0;
    for entry in fs::read_dir(path.iter().take(shared).collect::<PathBuf>())? {
        let name = entry?.file_name();
        listed += usize::from(name == one || name == two);
    }
    Ok(listed < 2)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Input,
    Output,
}

/// Resolved paths that a job has read or written, ordered by their [`spelling_hash`].
type Names = BTreeSet<(u64, PathBuf, Role)>;

/// The outputs of one job, which any number of threads may write. End it with [`Self::finish`].
#[derive(Debug)]
pub struct Outputs {
    force: bool,
    names: [Mutex<Names>; LOCKS],
    /// Files were created in these folders, so the folders must be flushed.
    folders: Mutex<BTreeSet<PathBuf>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Outputs {
    /// With `force`, files that exist are replaced, unless this job has read or written them.
    pub fn new(force: bool) -> Self {
        Self { force, names: std::array::from_fn(|_| Mutex::default()), folders: Mutex::default() }
    }

    /// Marks a file as an input, which no output may replace. If it is a link, its target is protected too.
    pub fn protect(&self, input: &Path) {
        for path in [resolve_name(input), resolve(input)].into_iter().flatten() {
            let hash = spelling_hash(&path);
            lock(&self.names[hash as usize % LOCKS]).insert((hash, path, Role::Input));
        }
    }

    /// Fails if [`Self::write`] would refuse the path, so that no work is spent on it. Gives the resolved path.
    pub fn check(&self, path: &Path) -> io::Result<PathBuf> {
        let resolved = resolve_name(path)?;
        self.lock_name(path, &resolved).map(|_| resolved)
    }

    /// Checks a name, and keeps other threads from taking any spelling of it.
    fn lock_name(&self, path: &Path, resolved: &Path) -> io::Result<(u64, MutexGuard<'_, Names>)> {
        let hash = spelling_hash(resolved);
        let names = lock(&self.names[hash as usize % LOCKS]);
        let refuse = |cause: &str| Err(io::Error::other(format!("{} {cause}", path.display())));
        let alike =
            names.range((hash, PathBuf::new(), Role::Input)..).take_while(|name| name.0 == hash);
        for (_, other, role) in alike {
            if would_replace(resolved, other)? {
                return match role {
                    Role::Input => refuse("is itself an input; name another output"),
                    Role::Output if other == resolved => refuse("has been written already"),
                    Role::Output => refuse(&format!(
                        "would replace {}, as this file system takes the two names for one",
                        other.display()
                    )),
                };
            }
        }
        if let Ok(existing) = resolved.symlink_metadata() {
            // `/dev/stdout` is a link, which may lead to a regular file.
            let is_device = existing.is_symlink() && resolved.parent() == Some(Path::new("/dev"));
            if is_device || resolved.metadata().is_ok_and(|target| !target.is_file()) {
                return refuse("is not a regular file");
            }
            if !self.force {
                return refuse("exists; use --force to replace it");
            }
        }
        Ok((hash, names))
    }

    /// Lets `fill` write a temporary file, flushes that file to disk, and then renames it.
    pub fn write(
        &self,
        path: &Path,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        let resolved = self.check(path)?;
        let folder = folder_of(&resolved);
        self.create_folder(folder)?;
        // It is opened as any new file is, so that its permissions follow the umask.
        let mut file = tempfile::Builder::new()
            .suffix(&format!(".{UNFINISHED}"))
            .make_in(folder, |path| File::create_new(path))?;
        fill(file.as_file_mut())?;
        flush_file(file.as_file())?;

        let (hash, mut names) = self.lock_name(path, &resolved)?;
        self.rename(file.into_temp_path(), &resolved)?;
        lock(&self.folders).insert(folder.into());
        names.insert((hash, resolved, Role::Output));
        Ok(())
    }

    /// Creates a folder and its parents. The path must be resolved already.
    pub fn create_folder(&self, folder: &Path) -> io::Result<()> {
        let missing = folder.ancestors().take_while(|folder| !folder.exists());
        let parents: Vec<PathBuf> = missing.map(|folder| folder_of(folder).into()).collect();
        fs::create_dir_all(folder)?;
        lock(&self.folders).extend(parents);
        Ok(())
    }

    fn rename(&self, file: TempPath, path: &Path) -> io::Result<()> {
        if self.force {
            return Ok(file.persist(path)?);
        }
        let Err(refused) = file.persist_noclobber(path) else { return Ok(()) };
        // Without an exclusive rename or hard links, only the check below keeps an existing file from being replaced.
        let lacks_links = refused.error.kind() == io::ErrorKind::PermissionDenied;
        if (lacks_links || is_unsupported(&refused.error)) && path.symlink_metadata().is_err() {
            return Ok(refused.path.persist(path)?);
        }
        Err(refused.error)
    }

    /// Flushes each folder that has gained a name. Only then do the outputs survive a power cut.
    pub fn finish(&self) -> io::Result<()> {
        for folder in std::mem::take(&mut *lock(&self.folders)) {
            flush_folder(&folder).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot flush {}: {error}", folder.display()))
            })?;
        }
        Ok(())
    }
}

/// Writes a job's only output.
pub fn write_whole(
    path: &Path,
    force: bool,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let outputs = Outputs::new(force);
    outputs.write(path, fill)?;
    outputs.finish()
}

/// Whether a name from an archive or a shard stays within the folder that it is joined to, on this system.
pub(crate) fn is_plain_name(name: &str) -> bool {
    let is_whole = Path::new(name).components().eq([std::path::Component::Normal(name.as_ref())]);
    // Windows takes what follows a colon for a hidden stream of another file.
    is_whole && !(cfg!(windows) && name.contains(':'))
}
