//! The earlier checkpoint that an archive's changes are measured from.

use super::coder;
use super::contents::Contents;
use super::directory::{Directory, Tensor};
use super::folder;
use super::names::Names;
use super::recent_blocks::RecentBlocks;
use super::stream::{Positioned, cannot, read_at};
use super::survey::Survey;
use crate::decoder::{Backend, Decoder};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::magic::FileKind;
use crate::memory::zeroed_bytes;
use crate::read_at::ReadAt;
use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

/// An earlier checkpoint, against which only the changes are stored. Clones are cheap.
///
/// It is a file, a folder or an archive. Its tensors are matched by name, so an archive that was made against
/// `old.safetensors` also opens against `old.safetensors.l3z`. A file without tensors is matched with the
/// base's whole file.
#[derive(Clone)]
pub struct Base {
    opened: Arc<AssertUnwindSafe<Opened>>,
    /// If it is an archive of changes, this is that archive's base.
    own_base: Option<Box<Base>>,
}

struct Opened {
    name: String,
    /// This finds a tensor's run.
    names: Names,
    /// This finds a whole file's run, by its path if it lies in a folder.
    whole_files: HashMap<Option<String>, usize>,
    runs: Vec<Run>,
    files: Vec<BaseFile>,
    /// If the only file is an archive, this is its directory.
    archive: Option<Contents>,
    /// Each of that archive's parts starts at this byte of its original. The last number is the original's size.
    part_starts: Vec<u64>,
    blocks: RecentBlocks,
    limits: Limits,
}

/// The bytes of a tensor, or of a whole file.
struct Run {
    /// Only a tensor has one.
    shape: Option<Vec<u64>>,
    file: usize,
    /// If the file is an archive, these are bytes of its original.
    bytes: Range<u64>,
}

enum BaseFile {
    /// It is opened for each read, because a folder may have more files than a process can keep open.
    OnDisk(PathBuf, Metadata),
    Given(Box<dyn ReadAt>),
}

impl ReadAt for BaseFile {
    fn size(&self) -> io::Result<u64> {
        match self {
            Self::OnDisk(_, metadata) => Ok(metadata.len()),
            Self::Given(source) => source.size(),
        }
    }

    fn read_exact_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        match self {
            Self::OnDisk(path, _) => File::open(path)?.read_exact_at(offset, bytes),
            Self::Given(source) => source.read_exact_at(offset, bytes),
        }
    }
}

/// Some bytes of one of a base's files.
#[derive(Clone, Debug)]
pub struct BaseRange {
    file: usize,
    bytes: Range<u64>,
}

impl Base {
    /// Opens a file, a folder or an archive, and finds its tensors. The limits apply to an archive's directory and learned blocks.
    pub fn open(path: impl AsRef<Path>, limits: &Limits) -> Result<Self> {
        let path = path.as_ref();
        let open = || {
            path.metadata().map_err(cannot("read"))?;
            let members = folder::list(path)?.0.into_iter().filter(|found| !found.member.is_folder);
            let is_folder = path.is_dir();
            let files = members.map(|found| {
                (
                    is_folder.then_some(found.member.path),
                    BaseFile::OnDisk(found.path, found.metadata),
                )
            });
            let name = crate::files::resolve_name(path).map_err(Error::from_io)?;
            Self::of_files(&name.file_name().unwrap_or_default().to_string_lossy(), files, limits)
        };
        open().map_err(|error| error.within(format_args!("the base {}", path.display())))
    }

    /// Takes the bytes of a file or an archive. An archive that is made against it keeps `name`, to say what it needs.
    pub fn from_reader(file: impl ReadAt + 'static, name: &str, limits: &Limits) -> Result<Self> {
        let base = Self::of_files(name, [(None, BaseFile::Given(Box::new(file)))], limits);
        base.map_err(|error| error.within("the base"))
    }

    /// Sets this base's own base, which it needs if it is an archive of changes.
    #[must_use]
    pub fn with_base(self, base: &Self) -> Self {
        Self { own_base: Some(Box::new(base.clone())), ..self }
    }

    /// Takes each file with its path, if it lies in a folder.
    fn of_files(
        name: &str,
        files: impl IntoIterator<Item = (Option<String>, BaseFile)>,
        limits: &Limits,
    ) -> Result<Self> {
        let mut opened = Opened {
            name: name.into(),
            names: Names::default(),
            whole_files: HashMap::new(),
            runs: Vec::new(),
            files: Vec::new(),
            archive: None,
            part_starts: Vec::new(),
            blocks: RecentBlocks::for_tasks(),
            limits: *limits,
        };
        for (path, file) in files {
            let (length, mut reader) =
                (file.size().map_err(cannot("read"))?, Positioned::new(&file));
            if path.is_none()
                && FileKind::of(&read_at(&mut reader, 0, length.min(4))?) == Some(FileKind::Archive)
            {
                opened.add_archive(Contents::read(&mut reader, limits)?);
            } else {
                let tensors = Survey::of_file(reader).map_err(cannot("read"))?.tensors;
                for found in tensors.into_iter().filter(|found| found.bytes.end <= length) {
                    let (names, shape) = (found.tensor.names(), &found.tensor.shape);
                    opened.add_tensor(path.as_deref(), names, shape, found.bytes);
                }
                opened.add_whole_file(path, 0..length);
            }
            opened.files.push(file);
        }
        Ok(Self { opened: Arc::new(AssertUnwindSafe(opened)), own_base: None })
    }

    /// Gives advice if this base will be slow to read. For the front ends, and not part of the public API.
    #[doc(hidden)]
    pub fn note(&self) -> Option<&'static str> {
        // A base's learned blocks take a second for each megabyte, and nothing shows their progress.
        let learned_bytes = self.opened.archive.as_ref()?.directory.learned_bytes();
        (learned_bytes > 10_000_000).then_some(
            "a base in learned mode is decoded on one core; decompressing it first is faster",
        )
    }

    pub(super) fn name(&self) -> &str {
        &self.opened.name
    }

    /// Gives the number of the run that corresponds to a tensor with these names.
    pub(super) fn counterpart<'a>(
        &self,
        file: Option<&str>,
        names: impl IntoIterator<Item = &'a String>,
    ) -> Option<usize> {
        names.into_iter().find_map(|name| self.opened.names.counterpart(file, name))
    }

    /// Gives the number of the run that corresponds to a file without tensors. That is the whole of the base's file, even
    /// if it has tensors, so that an archive still opens once a later release finds tensors in more formats.
    pub(super) fn whole_file(&self, file: Option<&str>) -> Option<usize> {
        self.opened.whole_files.get(&file.map(String::from)).copied()
    }

    /// Gives the counterpart of a tensor of this many bytes, unless it has another shape or size.
    pub(super) fn match_for(
        &self,
        file: Option<&str>,
        tensor: &Tensor,
        bytes: u64,
    ) -> Option<usize> {
        self.counterpart(file, tensor.names()).filter(|&number| {
            let own = &self.opened.runs[number];
            own.shape.as_ref() == Some(&tensor.shape) && own.bytes.end - own.bytes.start == bytes
        })
    }

    /// Gives some bytes of a run, if it has them.
    pub(super) fn range(&self, run: usize, offset: u64, length: u64) -> Option<BaseRange> {
        let Run { file, bytes: all, .. } = &self.opened.runs[run];
        let bytes = all.start + offset..all.start + offset + length;
        (bytes.end <= all.end).then_some(BaseRange { file: *file, bytes })
    }

    /// Gives the byte of the file at which a range starts, if the base is one file that is not compressed.
    #[doc(hidden)]
    pub fn offset_of(&self, range: &BaseRange) -> Option<u64> {
        (self.opened.archive.is_none() && self.opened.files.len() == 1).then_some(range.bytes.start)
    }

    /// Fills `output`, which has the range's length.
    #[doc(hidden)]
    pub fn read(&self, range: &BaseRange, output: &mut [u8]) -> Result<()> {
        let BaseRange { file, bytes } = range;
        let Opened { files, archive, .. } = &**self.opened;
        let read = match archive {
            None => files[*file].read_exact_at(bytes.start, output).map_err(cannot("read")),
            Some(contents) => self.decode(contents, bytes, output),
        };
        read.map_err(|error| error.within(self))
    }

    /// Decodes some bytes of an archive's original. If that archive has a base too, its hash is not checked here. A wrong
    /// one gives wrong bytes, and the archive that needs these bytes checks them against its own hash.
    fn decode(&self, contents: &Contents, wanted: &Range<u64>, output: &mut [u8]) -> Result<()> {
        let decoder = Decoder::new(Backend::Cpu)?.with_limits(self.opened.limits);
        let own_base = self.own_base.as_deref();
        let starts = &self.opened.part_starts;
        let first_part = starts.partition_point(|&start| start <= wanted.start) - 1;
        let parts = (first_part..starts.len() - 1).take_while(|&part| starts[part] < wanted.end);
        let arrays = parts.flat_map(|part| {
            let arrays = contents.arrays_from(part, wanted.start.saturating_sub(starts[part]));
            arrays.map(move |array| (starts[part] + array.offset, array))
        });
        for (at, array) in arrays.take_while(|(at, _)| *at < wanted.end) {
            let array = contents.find_base(array, own_base)?;
            let (start, end) =
                (wanted.start.max(at), wanted.end.min(at + array.entry.decoded_bytes));
            let decode = |raw: &mut [u8]| {
                let mut file = Positioned::new(&self.opened.files[0]);
                let coded = self.opened.blocks.fetch(&mut file, &array, (&decoder, None), raw)?;
                array
                    .base
                    .as_ref()
                    .zip(own_base)
                    .map_or(Ok(()), |(range, base)| base.read(range, raw))?;
                coder::decode(&decoder, &array.entry, &coded, raw)
                    .map_err(|error| contents.blame(&array, own_base, error))
            };
            let output =
                &mut output[(start - wanted.start) as usize..(end - wanted.start) as usize];
            if output.len() as u64 == array.entry.decoded_bytes {
                decode(output)?;
            } else {
                let mut whole = zeroed_bytes(array.entry.decoded_bytes as usize)?;
                decode(&mut whole)?;
                output.copy_from_slice(&whole[(start - at) as usize..][..output.len()]);
            }
        }
        Ok(())
    }

    /// Fails if a file has been rewritten since it was opened. An archive that was made against it could never be read.
    pub(super) fn check_unchanged(&self) -> Result<()> {
        let has_changed = |file: &BaseFile| match file {
            BaseFile::OnDisk(path, before) => !path.metadata().is_ok_and(|now| {
                (now.len(), now.modified().ok()) == (before.len(), before.modified().ok())
            }),
            BaseFile::Given(_) => false,
        };
        if self.opened.files.iter().any(has_changed) {
            return Err(Error::from_io(io::Error::other(format!(
                "{self} changed while it was read"
            ))));
        }
        self.own_base.as_ref().map_or(Ok(()), |base| base.check_unchanged())
    }
}

/// Each of these records runs of the next file, so they are called before that file is pushed to `files`.
impl Opened {
    fn add_tensor<'a>(
        &mut self,
        path: Option<&str>,
        names: impl IntoIterator<Item = &'a String>,
        shape: &[u64],
        bytes: Range<u64>,
    ) {
        for name in names {
            self.names.insert(path, name, self.runs.len());
        }
        self.runs.push(Run { shape: Some(shape.into()), file: self.files.len(), bytes });
    }

    fn add_whole_file(&mut self, path: Option<String>, bytes: Range<u64>) {
        self.whole_files.insert(path, self.runs.len());
        self.runs.push(Run { shape: None, file: self.files.len(), bytes });
    }

    fn add_archive(&mut self, contents: Contents) {
        let Directory { members, parts, .. } = &contents.directory;
        let mut starts = vec![0];
        for (number, part) in parts.iter().enumerate() {
            let bytes: u64 = part.arrays.iter().map(|entry| entry.decoded_bytes).sum();
            starts.push(starts[number] + bytes);
            if let Some(tensor) = &part.tensor {
                let (path, names) = contents.names_of(number);
                self.add_tensor(path, names, &tensor.shape, starts[number]..starts[number + 1]);
            }
        }
        if members.is_empty() {
            self.add_whole_file(None, 0..starts[parts.len()]);
        }
        let mut first = 0;
        for member in members.iter().filter(|member| !member.is_folder) {
            self.add_whole_file(
                Some(member.path.clone()),
                starts[first]..starts[first + member.parts],
            );
            first += member.parts;
        }
        (self.archive, self.part_starts) = (Some(contents), starts);
    }
}

/// Two bases are equal if one is a clone of the other.
impl PartialEq for Base {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.opened, &other.opened) && self.own_base == other.own_base
    }
}

impl Eq for Base {}

impl fmt::Display for Base {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            "" => formatter.write_str("the given base"),
            name => write!(formatter, "the given base {name:?}"),
        }
    }
}

impl fmt::Debug for Base {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Base").field("name", &self.name()).finish_non_exhaustive()
    }
}
