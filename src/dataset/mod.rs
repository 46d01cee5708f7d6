//! Training data: folders and tar shards of samples, and a loader that decodes them in batches.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # let (cityscapes, shards) = (folder.path().join("cityscapes"), folder.path().join("shards"));
//! # for name in ["leftImg8bit/a_leftImg8bit.png", "gtFine/a_gtFine_labelIds.png"] {
//! #     std::fs::create_dir_all(cityscapes.join(name).parent().unwrap())?;
//! #     image::GrayImage::new(1024, 512).save(cityscapes.join(name))?;
//! # }
//! use l3_codec::dataset::{self, Dataset, Fields, Fit, Loader, LoaderOptions, PackOptions};
//! use l3_codec::{Channels, Element, Layout};
//! use std::ops::ControlFlow;
//!
//! let fields = Fields::default()
//!     .field("image", "leftImg8bit/*_leftImg8bit.png")
//!     .field("mask", "gtFine/*_gtFine_labelIds.png");
//! let options = PackOptions::default().fields(fields);
//! dataset::pack(&cityscapes, &shards, &options, |_| ControlFlow::Continue(()))?;
//!
//! let options = LoaderOptions::new(16)
//!     .image("image", Layout::new(768, 768, Channels::Rgb, Element::F16).planar(true))
//!     .image("mask", Layout::new(768, 768, Channels::Stored(1), Element::U8).pad(&[255.0]))
//!     .fit(Fit::RandomCrop)
//!     .shuffle(true);
//! let mut loader = Loader::new(Dataset::open(&shards)?, options)?;
//! for _epoch in 0..10 {
//!     for batch in &mut loader {
//!         let masks: &[u8] = &batch?.images["mask"].data;
//!         assert!(masks.len().is_multiple_of(768 * 768));
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `GpuDecoder::loader` gives the same batches in GPU buffers.

pub(crate) mod batch;
mod catalog;
mod contents;
mod depths;
mod entry;
mod event;
mod fields;
pub(crate) mod index;
mod loader;
mod options;
mod order;
mod pack;
mod pack_job;
pub(crate) mod pipeline;
pub(crate) mod selection;
mod shard;
mod stored;
mod unpack;
mod workshop;

pub use batch::{Batch, Images, Placement};
pub use event::{Event, Report};
pub use fields::Fields;
pub use index::reindex;
pub use loader::{Loader, State};
pub use options::{Fit, LoaderOptions};
pub use pack::{PackOptions, pack};
pub use unpack::{UnpackOptions, unpack, verify};

use crate::error::{Error, ErrorKind, Result};
use crate::image::Image;
use crate::limits::Limits;
use crate::magic::FileKind;
use crate::{convert, files};
use catalog::Catalog;
use index::Index;
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Samples, in the order of their keys, that each have a file for every field.
///
/// Clones are cheap. It holds no open file, so it can be used after a fork.
#[derive(Clone)]
pub struct Dataset(Arc<(PathBuf, Store)>);

enum Store {
    Shards(Index),
    Folder(Catalog),
}

/// Which files are checked as they are read from a shard.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Checksum {
    OfEveryFile,
    /// An L3 image that is about to be decoded needs no check, as its decoder verifies what it uses.
    UnlessL3,
}

/// Whether a folder holds what [`pack`] writes, whole or not. For the front ends, and not part of the public API.
#[doc(hidden)]
pub fn is_packed(folder: impl AsRef<Path>) -> bool {
    let folder = folder.as_ref();
    [index::NAME, &workshop::workshop_name()].iter().any(|name| folder.join(name).exists())
        || shard::found_in(folder).is_ok_and(|found| !found.is_empty())
}

impl Dataset {
    /// Opens a folder of shards or else, with the default [`Fields`], a folder of images.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = &std::path::absolute(&folder).map_err(at(folder.as_ref()))?;
        match is_packed(folder) || folder.is_file() {
            true => Ok(Self(Arc::new((folder.into(), Store::Shards(Index::open(folder)?))))),
            false => Self::from_folder(folder, &Fields::default()),
        }
    }

    /// Pairs the files under a folder into samples, as [`pack`] does.
    pub fn from_folder(folder: impl AsRef<Path>, fields: &Fields) -> Result<Self> {
        let folder = std::path::absolute(&folder).map_err(at(folder.as_ref()))?;
        let catalog = Catalog::scan(&folder, fields, None)?;
        Ok(Self(Arc::new((folder, Store::Folder(catalog)))))
    }

    /// The number of samples, which is never 0.
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        match &self.0.1 {
            Store::Shards(index) => index.samples,
            Store::Folder(catalog) => catalog.samples,
        }
    }

    /// The names of the fields.
    pub fn fields(&self) -> &[String] {
        match &self.0.1 {
            Store::Shards(index) => &index.fields,
            Store::Folder(catalog) => &catalog.fields,
        }
    }

    /// The names of the classes, sorted. There are none unless [`Fields::classes`] was set.
    pub fn classes(&self) -> &[String] {
        match &self.0.1 {
            Store::Shards(index) => &index.classes,
            Store::Folder(catalog) => &catalog.classes,
        }
    }

    /// The files of a folder that match a field and are in no sample. For shards, [`pack`] named them.
    pub fn unpaired(&self) -> Vec<&str> {
        match &self.0.1 {
            Store::Shards(_) => Vec::new(),
            Store::Folder(catalog) => catalog.unpaired().collect(),
        }
    }

    /// The part of their paths that a sample's files share. Nothing if there is no such sample.
    pub fn key(&self, sample: usize) -> Option<&str> {
        (sample < self.len()).then(|| match &self.0.1 {
            Store::Shards(index) => index.key(sample),
            Store::Folder(catalog) => catalog.key(catalog.file(sample, 0)),
        })
    }

    /// A sample's place in [`Self::classes`].
    pub fn class(&self, sample: usize) -> Option<usize> {
        fields::class_of(self.key(sample)?, self.classes())
    }

    /// What is odd about a folder and does not keep it from loading, a line each. For shards, [`pack`] said it.
    pub fn warnings(&self) -> Vec<String> {
        match &self.0.1 {
            Store::Shards(_) => Vec::new(),
            Store::Folder(catalog) => Vec::from_iter(catalog.class_warning()),
        }
    }

    /// A sample's file for a field. In shards its checksum is verified, and an image is mostly an L3 file.
    pub fn read(&self, sample: usize, field: &str) -> Result<Vec<u8>> {
        if sample >= self.len() {
            return Err(Error::invalid(format!(
                "there is no sample {sample} among {}",
                self.len()
            )));
        }
        let (field, mut file) = (self.field_number(field)?, Vec::new());
        self.read_into(sample, field, &mut file, Checksum::OfEveryFile)
            .map_err(|error| self.blame(sample, field, error))?;
        Ok(file)
    }

    /// Decodes what [`Self::read`] gave. Gives nothing for a file that is no image, and an error for one that
    /// is named as an image, or starts as one, and does not decode. For the front ends, and not part of the
    /// public API.
    #[doc(hidden)]
    pub fn image_in(
        &self,
        sample: usize,
        field: &str,
        file: &[u8],
        limits: &Limits,
    ) -> Result<Option<Image>> {
        let field = self.field_number(field)?;
        let decode = || {
            if files::starts_as_image(file) || self.is_named_as_image(sample, field)? {
                return stored::load_image(file, limits).map(Some);
            }
            // Many a text file starts as a BMP or a Netpbm file does.
            Ok(convert::read(file, limits).ok())
        };
        decode().map_err(|error| self.blame(sample, field, error))
    }

    fn is_named_as_image(&self, sample: usize, field: usize) -> Result<bool> {
        let path = self.path_of(sample, field);
        let Store::Shards(index) = &self.0.1 else { return Ok(files::is_named_as_image(&path)) };
        let shard = File::open(path).map_err(io_error)?;
        let mut entries = entry::EntryReader::new(&shard).map_err(io_error)?;
        let origin = (entries.entry_before(index.span(sample, field).offset))
            .and_then(|entry| shard::Origin::parse(&entry.name, &entry.comment?));
        let (origin, _) = origin.ok_or_else(|| Error::corrupt("its tar header is damaged"))?;
        Ok(origin.was_damaged || files::is_named_as_image(origin.path.as_ref()))
    }

    fn field_number(&self, name: &str) -> Result<usize> {
        self.fields().iter().position(|field| field == name).ok_or_else(|| {
            Error::invalid(format!("the dataset has no field {name:?}, only {:?}", self.fields()))
        })
    }

    fn read_into(
        &self,
        sample: usize,
        field: usize,
        bytes: &mut Vec<u8>,
        checksum: Checksum,
    ) -> Result<()> {
        let mut file = File::open(self.path_of(sample, field)).map_err(io_error)?;
        let Store::Shards(index) = &self.0.1 else {
            let length = file.metadata().map_err(io_error)?.len();
            return read_span(&mut file, 0, length, bytes);
        };
        // An L3 file's own checksums cannot tell that it is another sample's.
        let other = "the shard is damaged, or has been replaced since the index was read";
        index.manifest(sample).copy(&file, io::sink()).map_err(|error| match io_error(error) {
            error if error.kind() == ErrorKind::Corrupt => Error::corrupt(other),
            error => error,
        })?;
        let span = index.span(sample, field);
        read_span(&mut file, span.offset, span.length, bytes)?;
        if checksum == Checksum::UnlessL3 && bytes.starts_with(&FileKind::Image.magic()) {
            return Ok(());
        }
        span.check(crc32fast::hash(bytes))
    }

    fn path_of(&self, sample: usize, field: usize) -> PathBuf {
        match &self.0.1 {
            Store::Shards(index) => self.0.0.join(index.shard_name(sample)),
            Store::Folder(catalog) => self.0.0.join(catalog.path(catalog.file(sample, field))),
        }
    }

    /// Names the file in an error.
    fn blame(&self, sample: usize, field: usize, error: Error) -> Error {
        let (key, name) = (self.key(sample).unwrap_or_default(), &self.fields()[field]);
        let error = match self.0.1 {
            Store::Shards(_) => error.within(format_args!("{name} of {key}")),
            Store::Folder(_) => error,
        };
        error.within(self.path_of(sample, field).display())
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} samples of {:?} in {:?}", self.len(), self.fields(), self.0.0)
    }
}

/// Replaces `bytes` with a part of a file, reusing their memory.
fn read_span(file: &mut File, offset: u64, length: u64, bytes: &mut Vec<u8>) -> Result<()> {
    let length = usize::try_from(length).unwrap_or(usize::MAX);
    crate::memory::reserve(bytes, length.saturating_sub(bytes.len()))?;
    bytes.resize(length, 0);
    file.seek(io::SeekFrom::Start(offset)).and_then(|_| file.read_exact(bytes)).map_err(io_error)
}

fn io_error(error: io::Error) -> Error {
    Error::from_io(error)
}

fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| io_error(error).within(path.display())
}
