//! The earlier checkpoint that an archive's changes are measured from.

use super::coder;
use super::contents::Contents;
use super::directory::Tensor;
use super::folder;
use super::names::Names;
use super::recent_blocks::RecentBlocks;
use super::stream::{Positioned, cannot, read_at};
use super::survey::Survey;
use crate::container::ReadAt;
use crate::decoder::{Backend, Decoder};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::magic::FileKind;
use crate::memory::zeroed_bytes;
use std::fs::{File, Metadata};
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

/// An earlier checkpoint, against which only the changes are stored. Clones are cheap.
///
/// It is a file, a folder or an archive. Its tensors are matched by name, so an archive that was made against
/// `old.safetensors` also opens against `old.safetensors.l3z`. A file without tensors is matched as a whole.
#[derive(Clone)]
pub struct Base {
    opened: Arc<AssertUnwindSafe<Opened>>,
    /// If it is an archive of changes, this is that archive's base.
    own_base: Option<Box<Base>>,
}

struct Opened {
    name: String,
    names: Names,
    tensors: Vec<BaseTensor>,
    files: Vec<BaseFile>,
    /// If the only file is an archive, this is its directory.
    archive: Option<Contents>,
    blocks: RecentBlocks,
    limits: Limits,
}

struct BaseTensor {
    /// A file without tensors has none.
    shape: Option<Vec<u64>>,
    /// In an archive, this is the number of the tensor's part, and `bytes` start at 0. Otherwise it is that of its file.
    holder: usize,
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

/// Some bytes of one of a base's tensors.
#[derive(Clone, Debug)]
pub struct BaseRange {
    tensor: usize,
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
            tensors: Vec::new(),
            files: Vec::new(),
            archive: None,
            blocks: RecentBlocks::for_tasks(),
            limits: *limits,
        };
        for (path, file) in files {
            let (length, mut reader) =
                (file.size().map_err(cannot("read"))?, Positioned::new(&file));
            let holder = opened.files.len();
            if path.is_none()
                && FileKind::of(&read_at(&mut reader, 0, length.min(4))?) == Some(FileKind::Archive)
            {
                let contents = Contents::read(&mut reader, limits)?;
                for (holder, part) in contents.directory.parts.iter().enumerate() {
                    let (file, names) = contents.names_of(holder);
                    let shape = part.tensor.as_ref().map(|tensor| tensor.shape.clone());
                    let bytes = 0..part.arrays.iter().map(|entry| entry.decoded_bytes).sum();
                    opened.add(file, names, BaseTensor { shape, holder, bytes });
                }
                opened.archive = Some(contents);
            } else {
                let mut tensors = Survey::of_file(reader).map_err(cannot("read"))?.tensors;
                tensors.retain(|found| found.bytes.end <= length);
                if tensors.is_empty() {
                    opened.add(
                        path.as_deref(),
                        &[String::new()],
                        BaseTensor { shape: None, holder, bytes: 0..length },
                    );
                }
                for found in tensors {
                    let shape = Some(found.tensor.shape.clone());
                    opened.add(
                        path.as_deref(),
                        found.tensor.names(),
                        BaseTensor { shape, holder, bytes: found.bytes },
                    );
                }
            }
            opened.files.push(file);
        }
        Ok(Self { opened: Arc::new(AssertUnwindSafe(opened)), own_base: None })
    }

    pub(super) fn name(&self) -> &str {
        &self.opened.name
    }

    /// Gives the number of the tensor that corresponds to one with these names.
    pub(super) fn counterpart<'a>(
        &self,
        file: Option<&str>,
        names: impl IntoIterator<Item = &'a String>,
    ) -> Option<usize> {
        names.into_iter().find_map(|name| self.opened.names.counterpart(file, name))
    }

    /// Gives the counterpart of a tensor of this many bytes, unless it has another shape or size.
    pub(super) fn match_for(
        &self,
        file: Option<&str>,
        tensor: &Tensor,
        bytes: u64,
    ) -> Option<usize> {
        self.counterpart(file, tensor.names()).filter(|&number| {
            let own = &self.opened.tensors[number];
            own.shape.as_ref() == Some(&tensor.shape) && own.bytes.end - own.bytes.start == bytes
        })
    }

    /// Gives some bytes of a tensor, if it has them.
    pub(super) fn range(&self, tensor: usize, offset: u64, length: u64) -> Option<BaseRange> {
        let all = &self.opened.tensors[tensor].bytes;
        (offset + length <= all.end - all.start)
            .then(|| BaseRange { tensor, bytes: all.start + offset..all.start + offset + length })
    }

    /// Gives the byte of the file at which a range starts, if the base is one file that is not compressed.
    #[doc(hidden)]
    pub fn offset_of(&self, range: &BaseRange) -> Option<u64> {
        (self.opened.archive.is_none() && self.opened.files.len() == 1).then_some(range.bytes.start)
    }

    /// Fills `output`, which has the range's length.
    #[doc(hidden)]
    pub fn read(&self, range: &BaseRange, output: &mut [u8]) -> Result<()> {
        let Opened { tensors, files, archive, .. } = &**self.opened;
        let holder = tensors[range.tensor].holder;
        let read = match archive {
            None => files[holder].read_exact_at(range.bytes.start, output).map_err(cannot("read")),
            Some(contents) => self.decode(contents, holder, &range.bytes, output),
        };
        read.map_err(|error| error.within(self))
    }

    /// Decodes some bytes of a part. The strong hash of its own base is not checked, as the archive that is being
    /// written or read has such a hash of the result.
    fn decode(
        &self,
        contents: &Contents,
        part: usize,
        wanted: &Range<u64>,
        output: &mut [u8],
    ) -> Result<()> {
        let decoder = Decoder::new(Backend::Cpu)?.with_limits(self.opened.limits);
        let own_base = self.own_base.as_deref();
        for array in
            contents.arrays_from(part, wanted.start).take_while(|array| array.offset < wanted.end)
        {
            let array = contents.find_base(array, own_base)?;
            let (start, end) = (
                wanted.start.max(array.offset),
                wanted.end.min(array.offset + array.entry.decoded_bytes),
            );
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
                output.copy_from_slice(&whole[(start - array.offset) as usize..][..output.len()]);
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

impl Opened {
    fn add<'a>(
        &mut self,
        file: Option<&str>,
        names: impl IntoIterator<Item = &'a String>,
        tensor: BaseTensor,
    ) {
        for name in names {
            self.names.insert(file, name, self.tensors.len());
        }
        self.tensors.push(tensor);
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
