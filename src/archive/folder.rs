//! Lists a folder's members, and puts a folder back together.

use super::directory::Member;
use super::stream::cannot;
use crate::error::{Error, Result};
use crate::files::{
    Outputs, UNFINISHED, flush_file, flush_folder, folder_of, is_plain_name, resolve_name,
};
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// A member as it lies on the disk.
pub(super) struct Found {
    pub member: Member,
    pub path: PathBuf,
    pub metadata: Metadata,
}

/// Lists `root` and all that it holds, with each folder before its members. Also counts the symbolic links, which are followed.
pub(super) fn list(root: &Path) -> Result<(Vec<Found>, usize)> {
    let (mut found, mut links) = (Vec::new(), 0);
    for entry in walkdir::WalkDir::new(root).follow_links(true).sort_by_file_name() {
        let described = entry.and_then(|entry| Ok((entry.metadata()?, entry)));
        let (metadata, entry) = described.map_err(|error| cannot("list")(error.into()))?;
        let refuse = |why| Error::unsupported(format!("{} {why}", entry.path().display()));
        if !metadata.is_file() && !metadata.is_dir() {
            return Err(refuse("is neither a regular file nor a folder"));
        }
        let names = entry
            .path()
            .strip_prefix(root)
            .expect("it lies under the root")
            .iter()
            .map(|name| name.to_str());
        let path = names
            .collect::<Option<Vec<_>>>()
            .ok_or_else(|| refuse("has a name that is not Unicode; rename it"))?
            .join("/");
        links += usize::from(entry.depth() > 0 && entry.path_is_symlink());
        let member =
            Member { path, is_folder: metadata.is_dir(), mode: mode_of(&metadata), parts: 0 };
        found.push(Found { member, path: entry.into_path(), metadata });
    }
    Ok((found, links))
}

/// Only these bits are kept. A restored file has another owner, so setuid and setgid would grant other rights.
#[cfg(unix)]
const PERMISSIONS: u32 = 0o777;

#[cfg(unix)]
fn mode_of(metadata: &Metadata) -> Option<u32> {
    Some(std::os::unix::fs::MetadataExt::mode(metadata) & PERMISSIONS)
}

#[cfg(not(unix))]
fn mode_of(_: &Metadata) -> Option<u32> {
    None
}

#[cfg(unix)]
fn set_mode(path: &Path, mode: u32) {
    // Some file systems keep no permissions.
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode & PERMISSIONS))
        .ok();
}

#[cfg(not(unix))]
fn set_mode(_: &Path, _: u32) {}

/// Gives a member's path within `root`. It fails if the path could lead anywhere else on this system.
fn path_of(root: &Path, member: &Member) -> Result<PathBuf> {
    match &member.path[..] {
        "" if member.is_folder => Ok(root.into()),
        path if path.split('/').all(is_plain_name) => Ok(root.join(path)),
        path => {
            Err(Error::unsupported(format!("the path {path:?} is not allowed within a folder")))
        }
    }
}

/// Fills a folder of its own beside the target, which takes the target's name once it is whole.
pub(super) struct FolderWriter<'a> {
    target: PathBuf,
    /// This is the last member, if it is a file. It is dropped before `staging`, as Windows removes no open file.
    file: Option<File>,
    staging: TempDir,
    members: &'a [Member],
    /// This many members have been made, and they have this many parts.
    made: usize,
    parts: usize,
}

impl<'a> FolderWriter<'a> {
    pub fn new(target: &Path, members: &'a [Member]) -> Result<Self> {
        members.iter().try_for_each(|member| path_of(target, member).map(drop))?;
        let prepare = || {
            let resolved = resolve_name(target)?;
            check_absent(&resolved)?;
            let outputs = Outputs::new(false);
            outputs.create_folder(folder_of(&resolved))?;
            outputs.finish()?;
            let mut staging = tempfile::Builder::new();
            // Nobody else may look in before each member has its own permissions.
            #[cfg(unix)]
            staging.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
            let staging =
                staging.suffix(&format!(".{UNFINISHED}")).tempdir_in(folder_of(&resolved))?;
            Ok(Self { target: resolved, staging, members, made: 0, parts: 0, file: None })
        };
        prepare().map_err(cannot_write(target))
    }

    /// Ends the last member, and makes the next if there is one.
    fn advance(&mut self) -> Result<()> {
        if let Some(file) = self.file.take() {
            flush_file(&file)
                .map_err(cannot_write(&self.target.join(&self.members[self.made - 1].path)))?;
        }
        if let Some(member) = self.members.get(self.made) {
            let path = path_of(self.staging.path(), member)?;
            let made = if member.is_folder {
                fs::create_dir_all(path).map(|()| None)
            } else {
                File::create_new(path).map(Some)
            };
            self.file = made.map_err(cannot_write(&self.target.join(&member.path)))?;
            self.parts += member.parts;
        }
        self.made += 1;
        Ok(())
    }

    /// Takes the next bytes, which belong to the part with this number.
    pub fn write(&mut self, part: usize, bytes: &[u8]) -> Result<()> {
        while self.parts <= part {
            self.advance()?;
        }
        let written = self.file.as_mut().expect("only a file has parts").write_all(bytes);
        written.map_err(cannot_write(&self.target.join(&self.members[self.made - 1].path)))
    }

    pub fn finish(mut self) -> Result<()> {
        while self.made <= self.members.len() {
            self.advance()?;
        }
        // A folder comes after its members here, since its permissions may shut them off.
        for member in self.members.iter().rev() {
            let path = path_of(self.staging.path(), member)?;
            if member.is_folder {
                flush_folder(&path).map_err(cannot_write(&self.target))?;
            }
            member.mode.into_iter().for_each(|mode| set_mode(&path, mode));
        }
        let renamed =
            check_absent(&self.target).and_then(|()| fs::rename(self.staging.path(), &self.target));
        self.staging.disable_cleanup(renamed.is_ok());
        renamed
            .and_then(|()| flush_folder(folder_of(&self.target)))
            .map_err(cannot_write(&self.target))
    }
}

fn check_absent(target: &Path) -> io::Result<()> {
    match target.symlink_metadata() {
        Ok(_) => Err(io::Error::new(
            io::ErrorKind::AlreadyExists,
            "it exists, and a folder replaces nothing; name another output",
        )),
        Err(_) => Ok(()),
    }
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| cannot(&format!("write {}", path.display()))(error)
}
