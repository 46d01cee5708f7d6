//! Reads the files of one sample, whole or in ranges.

use super::collection::{Collection, Listing};
use super::fetch::{self, RemoteFile};
use crate::dataset::images::{load_raster, starts_as_image};
use crate::dataset::shard::entry::EntryReader;
use crate::dataset::shard::index::Index;
use crate::dataset::shard::member::Origin;
use crate::dataset::storage::ranged::OpenFile;
use crate::dataset::storage::remote::Remote;
use crate::error::{Error, ErrorKind, Result};
use crate::image::Raster;
use crate::limits::Limits;
use crate::magic::FileKind;
use crate::read_at::ReadAt;
use crate::{convert, files};
use std::io;
use std::sync::Arc;

// A file with fewer bytes than these is read whole, even for a crop. Finding a crop's patches takes several reads in a
// row, which cost more over a network, and a cache holds only whole files.
const SMALLEST_RANGED_LOCAL: u64 = 128 << 10;
const SMALLEST_RANGED_REMOTE: u64 = 8 << 20;
const SMALLEST_RANGED_CACHED: u64 = 64 << 20;
/// Reading this many unwanted bytes of a local file takes about as long as another call does.
const LARGEST_LOCAL_GAP: u64 = 16 << 10;

/// Which files are checked against the index's checksum as they are read from a local shard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Checksum {
    OfEveryFile,
    /// An L3 image that is about to be decoded needs no check, as its decoder verifies what it uses.
    UnlessL3,
}

/// Reads the files of one sample. It opens and checks the sample's shard once, on the first read.
pub struct SampleReader<'a> {
    collection: &'a Collection,
    sample: usize,
    shard: Option<Arc<dyn OpenFile>>,
    /// These files were fetched ahead. Each comes with its field's number.
    fetched: Vec<(usize, Vec<u8>)>,
}

/// A sample's file, within its shard or by itself.
pub(super) struct FileRange {
    file: Arc<dyn OpenFile>,
    offset: u64,
    length: u64,
    largest_gap: u64,
}

impl ReadAt for FileRange {
    fn size(&self) -> io::Result<u64> {
        Ok(self.length)
    }

    fn read_exact_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(self.offset + offset, bytes)
    }

    fn largest_gap(&self) -> u64 {
        self.largest_gap
    }
}

/// Fetches these fields of all remote samples, in few requests that run on the threads of rayon's current pool. Each
/// field comes with whether only a part of its images is needed, in which case large files are left to be read in ranges.
pub(super) fn fetch_ahead(readers: &mut [SampleReader], fields: &[(&str, bool)]) -> Result<()> {
    let (mut places, mut files) = (Vec::new(), Vec::new());
    for (number, reader) in readers.iter().enumerate() {
        for &(name, needs_part) in fields {
            let field = reader.collection.field_number(name)?;
            if let Some(file) =
                reader.remote_file(field).filter(|_| !(needs_part && reader.is_large(field)))
            {
                places.push((number, field));
                files.push(file);
            }
        }
    }
    for ((number, field), file) in places.into_iter().zip(fetch::fetch(&files)) {
        let reader = &mut readers[number];
        let file =
            file.map_err(|error| reader.collection.name_file(reader.sample, field, error))?;
        reader.fetched.extend(file.map(|file| (field, file)));
    }
    Ok(())
}

impl<'a> SampleReader<'a> {
    pub(super) fn new(collection: &'a Collection, sample: usize) -> Self {
        Self { collection, sample, shard: None, fetched: Vec::new() }
    }

    pub(super) fn key(&self) -> &'a str {
        self.collection.key(self.sample)
    }

    /// Reads a field's file, as [`Dataset::read`](crate::dataset::Dataset::read) does.
    pub fn read(&mut self, field: &str) -> Result<Vec<u8>> {
        self.collection.field_number(field)?;
        let mut file = Vec::new();
        self.read_into(field, &mut file, Checksum::OfEveryFile)
            .map_err(|error| self.name_file(field, error))?;
        Ok(file)
    }

    /// Decodes a `file` that [`Self::read`] gave, or gives `None` if it is not an image. It fails for a file
    /// that has the name or the first bytes of an image, and does not decode.
    pub fn decode(&mut self, field: &str, file: &[u8], limits: &Limits) -> Result<Option<Raster>> {
        let number = self.collection.field_number(field)?;
        let mut decode = || {
            if starts_as_image(field, file) || self.is_named_as_image(number)? {
                return load_raster(file, limits).map(Some);
            }
            // Many text files start as a BMP or a Netpbm file does, so a failure here means "not an image".
            Ok(convert::read(file, limits).ok().map(Raster::from))
        };
        decode().map_err(|error| self.name_file(field, error))
    }

    /// Puts the location of a field's file before an error's message.
    pub(super) fn name_file(&self, field: &str, error: Error) -> Error {
        match self.collection.field_number(field) {
            Ok(field) => self.collection.name_file(self.sample, field, error),
            Err(_) => error,
        }
    }

    fn is_large(&self, field: usize) -> bool {
        let smallest = match &self.collection.remote {
            None => SMALLEST_RANGED_LOCAL,
            Some(remote) if remote.cache.is_none() => SMALLEST_RANGED_REMOTE,
            Some(_) => SMALLEST_RANGED_CACHED,
        };
        self.collection.file_bytes(self.sample, field) >= smallest
    }

    fn remote_file(&self, field: usize) -> Option<RemoteFile<'a>> {
        let (Listing::Shards(index), Some(remote)) =
            (&self.collection.listing, &self.collection.remote)
        else {
            return None;
        };
        let (shard, span) = (index.shard_name(self.sample), index.span(self.sample, field));
        Some(RemoteFile { remote, shard, manifest: index.manifest(self.sample).checksum, span })
    }

    /// Opens a field's file to be read in ranges, if it is an L3 image that is large enough to gain by that.
    pub(super) fn open_large_image(&mut self, field: &str) -> Result<Option<FileRange>> {
        let Self { collection, sample, .. } = *self;
        let field = collection.field_number(field)?;
        if !self.is_large(field) {
            return Ok(None);
        }
        let largest_gap =
            if collection.remote.is_some() { Remote::LARGEST_GAP } else { LARGEST_LOCAL_GAP };
        let range = if let Listing::Shards(index) = &collection.listing {
            let span = index.span(sample, field);
            FileRange {
                file: self.shard(index)?,
                offset: span.offset,
                length: span.length,
                largest_gap,
            }
        } else {
            let file = collection
                .storage
                .open(&collection.file_name(sample, field))
                .map_err(Error::from_io)?;
            FileRange {
                length: file.size().map_err(Error::from_io)?,
                file: file.into(),
                offset: 0,
                largest_gap,
            }
        };
        let mut magic = vec![0; range.length.min(16) as usize];
        range.read_exact_at(0, &mut magic).map_err(Error::from_io)?;
        Ok((FileKind::of(&magic) == Some(FileKind::Image)).then_some(range))
    }

    /// Replaces `bytes` with a field's file, reusing their memory.
    pub(super) fn read_into(
        &mut self,
        field: &str,
        bytes: &mut Vec<u8>,
        checksum: Checksum,
    ) -> Result<()> {
        let Self { collection, sample, .. } = *self;
        let field = collection.field_number(field)?;
        let Listing::Shards(index) = &collection.listing else {
            let file = collection.storage.open(&collection.file_name(sample, field));
            return file.map_err(Error::from_io)?.read_all(bytes);
        };
        let mut checksum = checksum;
        if let Some(file) = self.remote_file(field) {
            let ahead = self.fetched.extract_if(.., |(number, _)| *number == field).next();
            if let Some(file) =
                ahead.map_or_else(|| fetch::fetch(&[file]).remove(0), |(_, file)| Ok(Some(file)))?
            {
                *bytes = file;
                return Ok(());
            }
            // The file failed its checksum. Checking the shard's manifest below tells damage from a replaced shard.
            checksum = Checksum::OfEveryFile;
        }
        let span = index.span(sample, field);
        self.shard(index)?.read_range(span.offset, span.length, bytes)?;
        if checksum == Checksum::UnlessL3 && FileKind::of(bytes) == Some(FileKind::Image) {
            return Ok(());
        }
        span.check(crc32fast::hash(bytes))
    }

    fn shard(&mut self, index: &Index) -> Result<Arc<dyn OpenFile>> {
        if let Some(shard) = &self.shard {
            return Ok(shard.clone());
        }
        let shard =
            self.collection.storage.open(&index.shard_name(self.sample)).map_err(Error::from_io)?;
        // The manifest identifies the shard. An L3 file's own checksums would also pass for another sample's file.
        match index.manifest(self.sample).verify(&*shard) {
            Ok(()) => Ok(self.shard.insert(shard.into()).clone()),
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
        let Self { collection, sample, .. } = *self;
        let Listing::Shards(index) = &collection.listing else {
            return Ok(files::is_named_as_image(collection.file_name(sample, field).as_ref()));
        };
        let shard = self.shard(index)?;
        let mut entries = EntryReader::new(&*shard).map_err(Error::from_io)?;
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
