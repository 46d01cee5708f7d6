//! Finds input files, tells their kinds, and opens them.

use anyhow::{Result, anyhow, bail};
use l3_codec::ReadAt;
use l3_codec::dataset::is_packed;
use l3_codec::files::{
    RandomInput, UNFINISHED, head, is_apple_double, is_named, is_named_as_image, is_other_image,
};
use l3_codec::magic::FileKind;
use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

pub const ARCHIVE_EXTENSION: &str = "l3z";

/// What a search of a folder picks up. A file named on the command line is always taken.
#[derive(Clone, Copy, PartialEq)]
pub enum Search {
    /// `decode` takes L3 images.
    L3,
    /// `encode` takes images of other formats, and `LLL.` files.
    OtherImages,
    /// `verify` takes L3 images, archives, coded arrays and folders of shards.
    Coded,
    /// `bench` takes any image, and files of tensors whether compressed or not.
    Measurable,
}

impl Search {
    /// Looks at both the content and the name, so that neither a wrong extension nor damage hides a file.
    fn matches(self, path: &Path) -> bool {
        let head = head(path);
        if path.extension().is_some_and(|extension| extension == UNFINISHED)
            || is_apple_double(&head)
        {
            return false;
        }
        let holds_l3 = l3_codec::is_l3(&head);
        let is_l3 = holds_l3 || is_named(path, "l3");
        let is_named_other =
            (is_named_as_image(path) && !is_l3) || image::ImageFormat::from_path(path).is_ok();
        let is_other = !holds_l3 && (is_other_image(&head) || is_named_other);
        match self {
            Self::L3 => is_l3,
            Self::OtherImages => is_other || FileKind::of(&head) == Some(FileKind::Lll),
            Self::Coded => is_l3 || is_compressed(path),
            Self::Measurable => is_l3 || is_other || is_tensors(path),
        }
    }
}

/// Tells whether a file is an archive or a coded array, by its content or else by its name.
pub fn is_compressed(path: &Path) -> bool {
    match FileKind::of(&head(path)) {
        Some(FileKind::Archive | FileKind::Array | FileKind::Delta) => true,
        Some(FileKind::Image | FileKind::Lll) => false,
        None => is_named(path, ARCHIVE_EXTENSION),
    }
}

pub fn is_coded_array(path: &Path) -> bool {
    FileKind::of(&head(path)) == Some(FileKind::Array)
}

/// Tells whether a file holds tensors, compressed or not.
pub fn is_tensors(path: &Path) -> bool {
    is_compressed(path) || crate::archive::recognise(&head(path)).is_some()
}

/// Tells whether a path stands for standard input or output.
pub fn is_dash(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub struct InputFile {
    pub path: PathBuf,
    /// This is its path under the folder that was searched, or its name if it was given directly.
    pub relative: PathBuf,
}

#[derive(Default)]
pub struct Found {
    /// A place that could not be searched is listed as an error.
    pub files: Vec<Result<InputFile>>,
    pub shard_folders: Vec<PathBuf>,
    /// The number of files in the folders that the search did not pick up.
    pub passed_over: usize,
}

pub fn find(paths: &[PathBuf], search: Search) -> Found {
    let mut found = Found::default();
    for root in paths {
        if !root.is_dir() {
            let relative = root.file_name().unwrap_or_default().into();
            found.files.push(Ok(InputFile { path: root.clone(), relative }));
            continue;
        }
        let before = (found.files.len(), found.shard_folders.len());
        for entry in walkdir::WalkDir::new(root).follow_links(true).sort_by_file_name() {
            match entry {
                Err(error) => found.files.push(Err(anyhow!("{error}"))),
                Ok(entry) if entry.file_type().is_dir() => {
                    let is_staging_folder = is_named(entry.path(), UNFINISHED);
                    if search == Search::Coded && !is_staging_folder && is_packed(entry.path()) {
                        found.shard_folders.push(entry.into_path());
                    }
                }
                Ok(entry) if entry.file_type().is_file() && search.matches(entry.path()) => {
                    let relative = entry.path().strip_prefix(root).expect("under the root").into();
                    found.files.push(Ok(InputFile { path: entry.into_path(), relative }));
                }
                Ok(entry) => {
                    let is_beside_shards = found
                        .shard_folders
                        .last()
                        .is_some_and(|folder| entry.path().starts_with(folder));
                    found.passed_over += usize::from(!is_beside_shards);
                }
            }
        }
        if (found.files.len(), found.shard_folders.len()) == before {
            let what = if let Search::L3 | Search::Coded = search { "L3 files" } else { "images" };
            found.files.push(Err(anyhow!("{}: the folder has no {what}", root.display())));
        }
    }
    let mut seen = HashSet::new();
    found
        .files
        .retain(|input| input.as_ref().map_or(true, |input| seen.insert(input.path.clone())));
    found
}

/// Opens an input, which may be a pipe but not an endless device.
pub fn open(path: &Path) -> Result<File> {
    let kind = path.metadata()?.file_type();
    #[cfg(unix)]
    if std::os::unix::fs::FileTypeExt::is_char_device(&kind) {
        bail!("not a regular file");
    }
    if kind.is_dir() {
        bail!("a folder, not a file");
    }
    Ok(File::open(path)?)
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    Ok(l3_codec::files::read(open(path)?)?)
}

/// Opens an image. A large one is not read into memory.
pub fn open_image(path: &Path) -> Result<RandomInput> {
    Ok(RandomInput::new(open(path)?)?)
}

/// Gives the outcome of reading an input, unless the input has changed, which would also explain a failure.
pub fn unless_changed<T>(input: &RandomInput, outcome: Result<T>) -> Result<T> {
    input.check_unchanged()?;
    outcome
}

/// Reads the bytes that tell an input's kind, and that hold the magic word of a tar file.
pub fn start_of(input: &RandomInput) -> Result<Vec<u8>> {
    let mut start = vec![0; input.size()?.min(512) as usize];
    input.read_exact_at(0, &mut start)?;
    Ok(start)
}

/// Describes a file, or a folder and all that it holds. What cannot be read is left out.
pub fn metadata_within(path: &Path) -> impl Iterator<Item = std::fs::Metadata> + use<> {
    entries_within(path).filter_map(|entry| entry.metadata().ok())
}

/// Lists a path and all that it holds, through links, and passes over what cannot be read.
pub fn entries_within(path: &Path) -> impl Iterator<Item = walkdir::DirEntry> + use<> {
    walkdir::WalkDir::new(path).follow_links(true).into_iter().flatten()
}
