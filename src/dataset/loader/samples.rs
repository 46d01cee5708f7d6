//! An open dataset, and reading its samples.

use crate::dataset::images::load_raster;
use crate::dataset::pack::staging::is_packed;
use crate::dataset::shard::entry::EntryReader;
use crate::dataset::shard::index::Index;
use crate::dataset::shard::member::Origin;
use crate::dataset::storage::catalog::Catalog;
use crate::dataset::storage::fields::{self, Fields};
use crate::dataset::storage::local::LocalFolder;
use crate::dataset::storage::ranged::{OpenFile, Storage, io_error_at};
use crate::error::{Error, ErrorKind, Result};
use crate::image::Raster;
use crate::limits::Limits;
use crate::magic::FileKind;
use crate::{convert, files};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

/// A list of samples, sorted by key, that each have one file for every field.
///
/// Clones are cheap. It holds no open file, so it can be used after a fork.
#[derive(Clone)]
pub struct Dataset {
    storage: Arc<dyn Storage>,
    listing: Arc<Listing>,
}

/// Tells where in the storage each sample's files lie.
enum Listing {
    Shards(Index),
    Folder(Catalog),
}

/// Which files are checked against the index's checksum as they are read from a shard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Checksum {
    OfEveryFile,
    /// An L3 image that is about to be decoded needs no check, as its decoder verifies what it uses.
    UnlessL3,
}

fn absolute(folder: &Path) -> Result<PathBuf> {
    std::path::absolute(folder).map_err(io_error_at(folder.display()))
}

impl Dataset {
    /// Opens a folder of shards. Any other folder is opened as a folder of images, with the default [`Fields`].
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = absolute(folder.as_ref())?;
        if !is_packed(&folder) && !folder.is_file() {
            return Self::from_folder(folder, &Fields::default());
        }
        let storage = Arc::new(LocalFolder::new(&folder));
        Ok(Self { listing: Arc::new(Listing::Shards(Index::open(&*storage)?)), storage })
    }

    /// Pairs the files under a folder into samples, as [`pack`](fn@crate::dataset::pack) does.
    pub fn from_folder(folder: impl AsRef<Path>, fields: &Fields) -> Result<Self> {
        let folder = absolute(folder.as_ref())?;
        let listing = Listing::Folder(Catalog::scan(&folder, fields, &|_| false, &|_| false)?);
        Ok(Self { storage: Arc::new(LocalFolder::new(&folder)), listing: Arc::new(listing) })
    }

    /// The number of samples, which is never 0.
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        match &*self.listing {
            Listing::Shards(index) => index.samples,
            Listing::Folder(catalog) => catalog.samples,
        }
    }

    /// The names of the fields.
    pub fn fields(&self) -> &[String] {
        match &*self.listing {
            Listing::Shards(index) => &index.fields,
            Listing::Folder(catalog) => &catalog.fields,
        }
    }

    /// The names of the classes, sorted. There are none unless [`Fields::classes`] was set.
    pub fn classes(&self) -> &[String] {
        match &*self.listing {
            Listing::Shards(index) => &index.classes,
            Listing::Folder(catalog) => &catalog.classes,
        }
    }

    /// The files of a folder that match a field and are in no sample. Shards give none, because
    /// packing has reported them.
    pub fn unpaired(&self) -> Vec<&str> {
        match &*self.listing {
            Listing::Shards(_) => Vec::new(),
            Listing::Folder(catalog) => catalog.unpaired().collect(),
        }
    }

    /// A sample's key: the part of the path that its files share. It is `None` if there is no such sample.
    pub fn key(&self, sample: usize) -> Option<&str> {
        (sample < self.len()).then(|| match &*self.listing {
            Listing::Shards(index) => index.key(sample),
            Listing::Folder(catalog) => catalog.key(catalog.file(sample, 0)),
        })
    }

    /// The index of a sample's class in [`Self::classes`].
    pub fn class(&self, sample: usize) -> Option<usize> {
        fields::class_of(self.key(sample)?, self.classes())
    }

    /// Warnings about a folder that still loads, one line each. Shards give none, because packing has
    /// reported them.
    pub fn warnings(&self) -> Vec<String> {
        match &*self.listing {
            Listing::Shards(_) => Vec::new(),
            Listing::Folder(catalog) => Vec::from_iter(catalog.class_warning()),
        }
    }

    /// Reads a sample's file for a field. From shards, its checksum is verified, and an image usually comes
    /// as an L3 file.
    pub fn read(&self, sample: usize, field: &str) -> Result<Vec<u8>> {
        self.sample(sample).read(field)
    }

    /// Gives a reader for several fields of one sample. For the front ends, and not part of the public API.
    #[doc(hidden)]
    pub fn sample(&self, sample: usize) -> SampleReader<'_> {
        SampleReader { dataset: self, sample, shard: None }
    }

    pub(super) fn field_number(&self, name: &str) -> Result<usize> {
        self.fields().iter().position(|field| field == name).ok_or_else(|| {
            Error::invalid(format!("the dataset has no field {name:?}, only {:?}", self.fields()))
        })
    }

    /// Gives the name in the storage of the file, or the shard, that holds a sample's field.
    fn file_name(&self, sample: usize, field: usize) -> String {
        match &*self.listing {
            Listing::Shards(index) => index.shard_name(sample),
            Listing::Folder(catalog) => catalog.path(catalog.file(sample, field)).into(),
        }
    }

    /// Puts the file's location before an error's message.
    pub(super) fn name_file(&self, sample: usize, field: usize, mut error: Error) -> Error {
        if let Listing::Shards(index) = &*self.listing {
            error = error.within(format_args!("{} of {}", index.fields[field], index.key(sample)));
        }
        error.within(self.storage.locate(&self.file_name(sample, field)))
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} samples of {:?} in {:?}",
            self.len(),
            self.fields(),
            self.storage.to_string()
        )
    }
}

/// Reads the files of one sample. It opens and checks the sample's shard once, on the first read.
pub struct SampleReader<'a> {
    dataset: &'a Dataset,
    sample: usize,
    shard: Option<Box<dyn OpenFile>>,
}

impl SampleReader<'_> {
    /// Reads a field's file, as [`Dataset::read`] does.
    pub fn read(&mut self, field: &str) -> Result<Vec<u8>> {
        let field = self.field_number(field)?;
        let mut file = Vec::new();
        self.read_into(field, &mut file, Checksum::OfEveryFile)
            .map_err(|error| self.dataset.name_file(self.sample, field, error))?;
        Ok(file)
    }

    /// Decodes a `file` that [`Self::read`] gave, or gives `None` if it is not an image. It fails for a file
    /// that has the name or the first bytes of an image, and does not decode.
    pub fn decode(&mut self, field: &str, file: &[u8], limits: &Limits) -> Result<Option<Raster>> {
        let Self { dataset, sample, .. } = *self;
        let field = self.field_number(field)?;
        let mut decode = || {
            if files::starts_as_image(file) || self.is_named_as_image(field)? {
                return load_raster(file, limits).map(Some);
            }
            // Many text files start as a BMP or a Netpbm file does, so a failure here means "not an image".
            Ok(convert::read(file, limits).ok().map(Raster::from))
        };
        decode().map_err(|error| dataset.name_file(sample, field, error))
    }

    /// Looks up a field, and also checks that the sample exists.
    fn field_number(&self, name: &str) -> Result<usize> {
        let (sample, samples) = (self.sample, self.dataset.len());
        if sample >= samples {
            return Err(Error::invalid(format!("there is no sample {sample} among {samples}")));
        }
        self.dataset.field_number(name)
    }

    /// Replaces `bytes` with a field's file, reusing their memory.
    pub(super) fn read_into(
        &mut self,
        field: usize,
        bytes: &mut Vec<u8>,
        checksum: Checksum,
    ) -> Result<()> {
        let Self { dataset, sample, .. } = *self;
        let Listing::Shards(index) = &*dataset.listing else {
            let file = dataset.storage.open(&dataset.file_name(sample, field));
            return file.map_err(Error::from_io)?.read_all(bytes);
        };
        let span = index.span(sample, field);
        self.shard(index)?.read_range(span.offset, span.length, bytes)?;
        if checksum == Checksum::UnlessL3 && FileKind::of(bytes) == Some(FileKind::Image) {
            return Ok(());
        }
        span.check(crc32fast::hash(bytes))
    }

    fn shard(&mut self, index: &Index) -> Result<&dyn OpenFile> {
        if let Some(shard) = self.shard.take() {
            return Ok(&**self.shard.insert(shard));
        }
        let shard =
            self.dataset.storage.open(&index.shard_name(self.sample)).map_err(Error::from_io)?;
        // The manifest identifies the shard. An L3 file's own checksums would also pass for another sample's file.
        match index.manifest(self.sample).verify(&*shard) {
            Ok(()) => Ok(&**self.shard.insert(shard)),
            Err(error) if error.kind() == ErrorKind::Corrupt => {
                let what = "the shard is damaged, or has been replaced since the index was read";
                Err(Error::corrupt(what)
                    .caused_by(io::Error::new(io::ErrorKind::InvalidData, what)))
            }
            Err(error) => Err(error),
        }
    }

    /// Whether the file had an image's extension before it was packed, or `pack` took it for a damaged image.
    fn is_named_as_image(&mut self, field: usize) -> Result<bool> {
        let Self { dataset, sample, .. } = *self;
        let Listing::Shards(index) = &*dataset.listing else {
            return Ok(files::is_named_as_image(dataset.file_name(sample, field).as_ref()));
        };
        let mut entries = EntryReader::new(self.shard(index)?).map_err(Error::from_io)?;
        let entry = entries.entry_before(index.span(sample, field).offset);
        match (
            entry.and_then(|entry| Origin::parse(&entry.name, &entry.comment?)),
            entries.io_error,
        ) {
            (Some((origin, _)), _) => {
                Ok(origin.was_damaged || files::is_named_as_image(origin.path.as_ref()))
            }
            (None, Some(error)) => Err(Error::from_io(error)),
            (None, None) => Err(Error::corrupt("its tar header is damaged")),
        }
    }
}
