//! What `pack` puts in each shard.

use super::catalog::Catalog;
use super::contents::Member;
use super::event::{Event, Teller};
use super::shard::{self, Manifest, Origin};
use super::stored::{Remark, Stored, Summed};
use super::{PackOptions, at, contents, fields};
use crate::convert::Format;
use crate::error::{Error, ErrorKind, Result};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

/// About what tar adds to a file.
const MEMBER_BYTES: u64 = 2048;

/// The revision of the rules for which files are converted. It is part of a shard's `source`, so a shard that
/// was packed under earlier rules, which may have lost something, is never taken for a finished one.
pub(super) const RULES: u8 = 1;

pub(super) struct Job {
    pub source: PathBuf,
    pub catalog: Catalog,
    pub options: PackOptions,
}

impl Job {
    /// The files of each shard. They depend only on the input, so a later run finds the same.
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

    fn class(&self, number: usize) -> Option<usize> {
        let catalog = &self.catalog;
        let ends_sample =
            number < catalog.paired() && (number + 1).is_multiple_of(catalog.fields.len());
        fields::class_of(catalog.key(&catalog.files[number]), &catalog.classes)
            .filter(|_| ends_sample)
    }

    /// A checksum of what some files are, and how they are coded.
    fn source_of(&self, numbers: Range<usize>, rules: u8) -> u64 {
        let catalog = &self.catalog;
        let mut source = crc32fast::Hasher::new();
        source.update(format!("{:?}", self.options.encode).as_bytes());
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
        let mut previous = 0;
        let manifest = |(shard, numbers): (u64, &Range<usize>)| {
            let source = self.source_of(numbers.clone(), rules);
            Manifest {
                shard,
                fields: self.catalog.fields.clone(),
                classes: !self.catalog.classes.is_empty(),
                files: numbers.len() as u64,
                source,
                previous: std::mem::replace(&mut previous, source),
            }
        };
        (0..).zip(shards).map(manifest).collect()
    }

    /// Tells whether an earlier run has left this shard whole, and if so repeats what it said of its images.
    pub fn resumes(
        &self,
        path: &Path,
        manifest: &Manifest,
        numbers: Range<usize>,
        teller: &mut Teller,
    ) -> Result<bool> {
        let (Some(contents), Ok(file)) = (contents_if(path, manifest), File::open(path)) else {
            return Ok(false);
        };
        let members = contents.members;
        if contents.damage.is_some()
            || !members
                .iter()
                .map(|member| member.class)
                .eq(numbers.clone().map(|number| self.class(number)))
            || members.iter().any(|member| member.span.copy(&file, io::sink()).is_err())
        {
            let line = format!("{}: it is damaged, so it is written again", path.display());
            return teller.tell(Event::Note(&line)).map(|()| false);
        }
        for (number, Member { origin, place, .. }) in numbers.zip(members) {
            // A JPEG is always kept as it is, and decoding a dataset of them again would take long.
            let is_jpeg = Format::from_path(&origin.path) == Some(Format::Jpeg);
            let may_have_remark =
                origin.was_damaged || (place.is_some() && origin.format.is_none() && !is_jpeg);
            if may_have_remark && let Some(remark) = self.store(number)?.remark {
                tell_of(&self.path(number), remark, teller)?;
            }
        }
        Ok(true)
    }

    fn path(&self, number: usize) -> PathBuf {
        self.source.join(self.catalog.path(&self.catalog.files[number]))
    }

    pub fn store(&self, number: usize) -> Result<Stored> {
        let (path, PackOptions { encode, limits, .. }) = (self.path(number), &self.options);
        Stored::of(&path, number < self.catalog.paired(), encode, limits)
            .map_err(|error| error.within(path.display()))
    }

    pub fn seconds(&self, number: usize) -> u64 {
        self.catalog.files[number].modified / 1_000_000_000
    }

    pub fn add(
        &self,
        writer: &mut shard::Writer<impl io::Write>,
        number: usize,
        stored: Stored,
        teller: &mut Teller,
    ) -> io::Result<()> {
        let (catalog, modified) = (&self.catalog, self.seconds(number));
        let file = &catalog.files[number];
        let (path, key) = (catalog.path(file), catalog.key(file));
        let name = if number < catalog.paired() {
            let own = fields::split_extension(path)
                .1
                .filter(|own| own.bytes().all(|byte| byte.is_ascii_alphanumeric()));
            let extension = if stored.is_l3() {
                "l3"
            } else {
                own.filter(|own| !own.is_empty()).unwrap_or("bin")
            };
            let field = &catalog.fields[number % catalog.fields.len()];
            shard::member_name(key, &format!("{field}.{}", extension.to_lowercase()))
        } else {
            shard::other_name(path)
        };
        let was_damaged = matches!(stored.remark, Some(Remark::Damaged(_)));
        let origin = Origin { path: path.into(), format: stored.format, was_damaged };
        let origin = Some((&origin, stored.checksum));
        if let Some(bytes) = &stored.bytes {
            writer.add(&name, origin, stored.length, &bytes[..], modified)?;
        } else {
            let path = self.path(number);
            let file = File::open(&path).map_err(at(&path)).map_err(io::Error::other)?;
            let mut content = Summed(file.take(stored.length), Default::default());
            writer.add(&name, origin, stored.length, &mut content, modified)?;
            if content.1.finalize() != stored.checksum {
                let error = Error::new(ErrorKind::Io, "it changed while it was read");
                return Err(io::Error::other(error.within(path.display())));
            }
        }
        if let Some(class) = self.class(number) {
            writer.add_text(
                &shard::member_name(key, fields::CLASS),
                &class.to_string(),
                modified,
            )?;
        }
        if let Some(remark) = stored.remark {
            tell_of(&self.path(number), remark, teller).map_err(io::Error::other)?;
        }
        teller.advance(file.bytes).map_err(io::Error::other)
    }
}

fn tell_of(path: &Path, remark: Remark, teller: &mut Teller) -> Result<()> {
    let line = |cause: &dyn Display| format!("{}: {cause}; it is packed as it is", path.display());
    match remark {
        Remark::WouldLose(cause) => teller.tell(Event::Note(&line(&cause))),
        Remark::Unreadable(cause) => {
            teller.report.unloadable += 1;
            teller.tell(Event::Note(&(line(&cause) + ", and will not load as an image")))
        }
        Remark::Damaged(cause) => {
            teller.tell(Event::Failed(&Error::corrupt(line(&cause) + ", and will not load")))
        }
    }
}

/// What a shard holds, if it has this manifest.
pub(super) fn contents_if(path: &Path, expected: &Manifest) -> Option<contents::Contents> {
    let has_manifest = |found: &contents::Contents| {
        found.manifest.as_ref().is_some_and(|(manifest, _)| manifest == expected)
    };
    contents::read(path).ok().filter(has_manifest)
}
