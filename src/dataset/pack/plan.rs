//! Decides which files go into each shard, and adds them to it.

use super::options::PackOptions;
use super::prepare::{PreparedFile, Remark};
use super::progress::{Event, Progress};
use crate::convert::Format;
use crate::dataset::pairing::catalog::Catalog;
use crate::dataset::pairing::fields;
use crate::dataset::shard::manifest::{Manifest, ShardVersion};
use crate::dataset::shard::member::{Member, Origin};
use crate::dataset::shard::salvage::{self, Contents};
use crate::dataset::shard::writer::ShardWriter;
use crate::dataset::shard::{index, names};
use crate::dataset::storage::ranged::{Storage, io_error_at};
use crate::error::{Error, Result};
use crate::mode::Mode;
use crate::options::EncodeOptions;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

/// The bytes that tar adds to each file, roughly.
const MEMBER_BYTES: u64 = 2048;

/// The revision of the rules for which files are converted. It is part of a shard's `source`, so a shard that
/// was packed under earlier rules, which may have lost something, is never taken for a finished one.
pub(super) const RULES: u8 = 2;

/// The input of one `pack`. Its methods identify a file by its `number`, an index into `catalog.files`.
pub(super) struct PackPlan {
    pub source: PathBuf,
    pub catalog: Catalog,
    pub options: PackOptions,
}

impl PackPlan {
    /// Splits the files into shards. The split depends only on the input, so a later run finds the same one.
    pub fn shards(&self) -> Vec<Range<usize>> {
        let Catalog { files, fields, .. } = &self.catalog;
        let (mut shards, mut start, mut bytes) = (Vec::new(), 0, 0);
        for (end, file) in (1..).zip(files) {
            bytes += file.bytes + MEMBER_BYTES;
            let may_end = end >= self.catalog.paired() || end % fields.len() == 0;
            if end == files.len() || (may_end && bytes >= self.options.shard_bytes) {
                shards.push(start..end);
                (start, bytes) = (end, 0);
            }
        }
        shards
    }

    /// Gives the numbers of the files in this part's shards, in ascending order.
    pub fn own_files(&self) -> Vec<usize> {
        let shards = self.shards().into_iter().enumerate();
        shards
            .filter(|(shard, _)| self.options.owns(*shard))
            .flat_map(|(_, numbers)| numbers)
            .collect()
    }

    /// Gives the class number that is stored after this file, which only a sample's last file has.
    fn class(&self, number: usize) -> Option<usize> {
        let catalog = &self.catalog;
        if number >= catalog.paired() || !(number + 1).is_multiple_of(catalog.fields.len()) {
            return None;
        }
        catalog.classes.number_of(catalog.key(&catalog.files[number]))
    }

    /// Computes a manifest's `source`, from the files' names, sizes and times and from the options. Shards
    /// store it, so the text that is summed must not change.
    fn source_of(&self, numbers: Range<usize>, rules: u8) -> u64 {
        let catalog = &self.catalog;
        let mut source = crc32fast::Hasher::new();
        let EncodeOptions { mode, patch_size, color_transform, effort, .. } = self.options.encode;
        let options =
            format!("mode: {mode:?}, patch_size: {patch_size}, color_transform: {color_transform}");
        source.update(format!("EncodeOptions {{ {options} }}").as_bytes());
        if mode == Mode::Learned {
            source.update(&[effort, self.options.reuses_fit().into()]);
        }
        // The first release, whose rules count as 0, added nothing here.
        source.update(&vec![rules; rules.into()]);
        for (number, file) in numbers.clone().zip(&catalog.files[numbers]) {
            let key = (number < catalog.paired()).then(|| catalog.key(file));
            let facts = (catalog.path(file), key, self.class(number), file.bytes, file.modified);
            source.update(format!("{facts:?}").as_bytes());
        }
        source.finalize().into()
    }

    pub fn manifests(&self, shards: &[Range<usize>], rules: u8) -> Vec<Manifest> {
        let (classes, mut previous) = (&self.catalog.classes, 0);
        let class_names = classes.listing().map(|listing| crc32fast::hash(listing.as_bytes()));
        let manifest = |(shard, numbers): (u64, &Range<usize>)| {
            let source = self.source_of(numbers.clone(), rules);
            Manifest {
                version: if rules == RULES { ShardVersion::default() } else { ShardVersion::V1 },
                shard,
                fields: self.catalog.fields.clone(),
                classes: !classes.names.is_empty(),
                class_names,
                files: numbers.len() as u64,
                source,
                previous: std::mem::replace(&mut previous, source),
            }
        };
        (0..).zip(shards).map(manifest).collect()
    }

    /// Tells whether an earlier run has left this shard complete. If so, it repeats that run's remarks.
    pub fn can_resume(
        &self,
        storage: &dyn Storage,
        name: &str,
        manifest: &Manifest,
        numbers: Range<usize>,
        progress: &mut Progress,
    ) -> Result<bool> {
        let (Some(contents), Ok(file)) = (contents_if(storage, name, manifest), storage.open(name))
        else {
            return Ok(false);
        };
        let has_class_names = index::read_class_names(storage, name, &contents).is_ok();
        let members = contents.members;
        let classes = numbers.clone().map(|number| self.class(number));
        if contents.damage.is_some()
            || !has_class_names
            || !members.iter().map(|member| member.class).eq(classes)
            || members.iter().any(|member| member.span.verify(&*file).is_err())
        {
            let line = format!("{}: it is damaged, so it is written again", storage.locate(name));
            progress.emit(Event::Note(&line))?;
            return Ok(false);
        }
        for (number, Member { origin, sample, .. }) in numbers.zip(members) {
            // A JPEG is always kept as it is, and decoding a dataset of them again would take long.
            let is_jpeg = Format::from_path(&origin.path) == Some(Format::Jpeg);
            let may_have_remark =
                origin.was_damaged || (sample.is_some() && origin.format.is_none() && !is_jpeg);
            if may_have_remark && let Some(remark) = self.prepare(number)?.remark {
                report_remark(&self.path(number), remark, progress)?;
            }
        }
        Ok(true)
    }

    pub fn path(&self, number: usize) -> PathBuf {
        self.source.join(self.catalog.path(&self.catalog.files[number]))
    }

    pub fn prepare(&self, number: usize) -> Result<PreparedFile> {
        let path = self.path(number);
        let PackOptions { encode, limits, .. } = &self.options;
        let fields = &self.catalog.fields;
        let field = (number < self.catalog.paired()).then(|| &fields[number % fields.len()][..]);
        PreparedFile::of(&path, field, encode, limits).map_err(|error| error.within(path.display()))
    }

    pub fn modified_seconds(&self, number: usize) -> u64 {
        self.catalog.files[number].modified / 1_000_000_000
    }

    pub fn add(
        &self,
        writer: &mut ShardWriter<impl io::Write>,
        number: usize,
        prepared: PreparedFile,
        progress: &mut Progress,
    ) -> io::Result<()> {
        let catalog = &self.catalog;
        let modified = self.modified_seconds(number);
        let file = &catalog.files[number];
        let (path, key) = (catalog.path(file), catalog.key(file));
        let name = if number < catalog.paired() {
            let is_plain =
                |own: &str| !own.is_empty() && own.bytes().all(|byte| byte.is_ascii_alphanumeric());
            let extension = match fields::split_extension(path).1 {
                _ if prepared.is_l3() => "l3",
                Some(own) if is_plain(own) => own,
                _ => "bin",
            };
            let field = &catalog.fields[number % catalog.fields.len()];
            names::member_name(key, &format!("{field}.{}", extension.to_lowercase()))
        } else {
            names::other_name(path)
        };
        let was_damaged = matches!(prepared.remark, Some(Remark::Damaged(_)));
        let origin = Origin { path: path.into(), format: prepared.format, was_damaged };
        let origin = Some((&origin, prepared.checksum));
        if let Some(bytes) = &prepared.bytes {
            writer.add(&name, origin, prepared.length, &bytes[..], modified)?;
        } else {
            let path = self.path(number);
            let file =
                File::open(&path).map_err(io_error_at(path.display())).map_err(io::Error::other)?;
            let mut content = ChecksumReader(file.take(prepared.length), Default::default());
            writer.add(&name, origin, prepared.length, &mut content, modified)?;
            if content.1.finalize() != prepared.checksum {
                let error = Error::from_io(io::Error::other("it changed while it was read"));
                return Err(io::Error::other(error.within(path.display())));
            }
        }
        if let Some(class) = self.class(number) {
            writer.add_text(
                &names::member_name(key, fields::CLASS),
                &class.to_string(),
                modified,
            )?;
        }
        if let Some(remark) = prepared.remark {
            report_remark(&self.path(number), remark, progress).map_err(io::Error::other)?;
        }
        progress.advance(file.bytes).map_err(io::Error::other)
    }
}

/// A reader, and the checksum of what has been read from it.
struct ChecksumReader<R>(R, crc32fast::Hasher);

impl<R: Read> Read for ChecksumReader<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.read(bytes).inspect(|&count| self.1.update(&bytes[..count]))
    }
}

fn report_remark(path: &Path, remark: Remark, progress: &mut Progress) -> Result<()> {
    let line = |cause: &dyn Display| format!("{}: {cause}; it is packed as it is", path.display());
    match remark {
        Remark::WouldLose(cause) => progress.emit(Event::Note(&line(&cause))),
        Remark::Unreadable(cause) => {
            progress.report.unloadable += 1;
            progress.emit(Event::Note(&(line(&cause) + ", and will not load as an image")))
        }
        Remark::Damaged(cause) => {
            progress.emit(Event::Failed(&Error::corrupt(line(&cause) + ", and will not load")))
        }
    }
}

/// Reads a shard's contents, if it exists and has the `expected` manifest.
pub(super) fn contents_if(
    storage: &dyn Storage,
    name: &str,
    expected: &Manifest,
) -> Option<Contents> {
    let contents = salvage::read_contents(storage, name).ok()?;
    (contents.manifest.as_ref()?.0 == *expected).then_some(contents)
}
