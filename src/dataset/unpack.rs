//! From shards back to a folder, or only as far as checking them.

use super::contents::{self, Member};
use super::event::{Event, Report, Teller};
use super::index::Index;
use super::pipeline::{self, Pipeline};
use super::{at, fields, index, io_error, read_span, shard};
use crate::format::{Error, ErrorKind, Limits, MAGIC, Result};
use crate::{Backend, Decoder, convert, files};
use std::fs::File;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

/// How to [`unpack`] or [`verify`].
#[derive(Clone, Debug, Default)]
pub struct UnpackOptions {
    limits: Limits,
    threads: usize,
    force: bool,
}

impl UnpackOptions {
    /// Sets the limits on an image.
    #[must_use]
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Sets the threads: by default, or with 0, one for each core.
    #[must_use]
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = threads;
        self
    }

    /// Sets whether files that exist are replaced.
    #[must_use]
    pub fn force(mut self, force: bool) -> Self {
        self.force = force;
        self
    }
}

/// Writes every file in the shards under its own name in `output`, and nothing outside it. An image
/// that was converted gets its format, samples and metadata back; any other file, its bytes.
///
/// It needs no index. A damaged file, or a shard that is missing or of another set, is an
/// [`Event::Failed`], and all else is restored.
pub fn unpack(
    shards: impl AsRef<Path>,
    output: impl AsRef<Path>,
    options: &UnpackOptions,
    mut listener: impl FnMut(Event) -> ControlFlow<()>,
) -> Result<Report> {
    restore_all(shards.as_ref(), Some(output.as_ref().into()), options, &mut listener)
}

/// Checks every file in the shards, decodes every L3 image in a sample, and checks the class
/// numbers and the index.
pub fn verify(
    shards: impl AsRef<Path>,
    options: &UnpackOptions,
    mut listener: impl FnMut(Event) -> ControlFlow<()>,
) -> Result<Report> {
    restore_all(shards.as_ref(), None, options, &mut listener)
}

fn restore_all(
    folder: &Path,
    output: Option<PathBuf>,
    options: &UnpackOptions,
    listener: &mut dyn FnMut(Event) -> ControlFlow<()>,
) -> Result<Report> {
    let found = shard::found_in(folder)?;
    let paths: Vec<Arc<Path>> = found
        .iter()
        .map(|&(shard, count)| folder.join(shard::file_name(shard, count)).into())
        .collect();
    let shard_bytes = paths.iter().flat_map(|path| path.metadata()).map(|file| file.len()).sum();
    let mut teller = Teller::new(listener, shard_bytes);
    teller.report.shards = paths.len();
    // Making an index finds the first thing that is wrong with the set as a whole.
    let (index, told) = match index::build(folder) {
        Err(error) if found.is_empty() => return Err(error),
        Ok(expected) if output.is_none() => {
            let told = check_index(folder, &expected).err();
            (Some(Index::parse(expected)?), told)
        }
        built => (None, built.err()),
    };
    told.iter().try_for_each(|error| teller.tell(Event::Failed(error)))?;
    if let Some(output) = &output {
        std::fs::create_dir_all(output).map_err(at(output))?;
    }

    let members = paths.into_iter().flat_map(|path| match contents::read(&path) {
        Ok(contents) => {
            let members = contents.members.into_iter().map(|member| Ok((path.clone(), member)));
            members.chain(contents.damage.map(Err)).collect()
        }
        Err(error) => vec![Err(error)],
    });
    let pool = pipeline::pool(options.threads)?;
    let (options, threads) = (options.clone(), pool.current_num_threads());
    let work = move |(): &mut (), item: Result<(Arc<Path>, Member)>| {
        let (shard, member) = item?;
        let checked = index.iter().try_for_each(|index| check_class(index, &member));
        let bytes = checked
            .and_then(|()| pool.install(|| restore(&shard, &member, output.as_deref(), &options)));
        let bytes =
            bytes.map_err(|error| error.within(&member.origin.path).within(shard.display()))?;
        Ok((member, bytes))
    };
    let mut last_key = None;
    for outcome in Pipeline::new(members, threads, 2 * threads, work)? {
        match outcome {
            Ok((Member { place, span, .. }, bytes)) => {
                let key = place.map(|(key, _)| key);
                teller.report.samples += usize::from(key.is_some() && key != last_key);
                last_key = key;
                teller.report.files += 1;
                teller.report.file_bytes += bytes;
                teller.advance(span.length)?;
            }
            Err(error) if told.as_ref() == Some(&error) => {}
            Err(error) => teller.tell(Event::Failed(&error))?,
        }
    }
    Ok(Report { shard_bytes, ..teller.report })
}

fn check_index(folder: &Path, expected: &[u8]) -> Result<()> {
    let path = folder.join(index::NAME);
    let is_same = std::fs::read(&path).map_err(at(&path))? == expected;
    let differs = || {
        Error::corrupt("it does not match the shards; `l3 index` rebuilds it")
            .within(path.display())
    };
    is_same.then_some(()).ok_or_else(differs)
}

/// Only other tools read the number: a `Dataset` takes a sample's class from its key.
fn check_class(index: &Index, member: &Member) -> Result<()> {
    let ends_sample = member.place.as_ref().filter(|(_, field)| index.fields.last() == Some(field));
    let expected = ends_sample.and_then(|(key, _)| fields::class_of(key, &index.classes));
    (member.class == expected)
        .then_some(())
        .ok_or_else(|| Error::corrupt("its class number is damaged"))
}

/// Gives the bytes written.
fn restore(
    shard: &Path,
    member: &Member,
    output: Option<&Path>,
    options: &UnpackOptions,
) -> Result<u64> {
    let Member { origin, span, place, .. } = member;
    let path = output.map(|output| path_within(output, &origin.path, options.force)).transpose()?;
    let write = |path: &Path, fill: &mut dyn FnMut(&mut File) -> io::Result<()>| {
        files::write_whole(path, options.force, fill).map_err(io_error)
    };
    if origin.was_damaged && path.is_none() {
        return Err(Error::corrupt("it was damaged when it was packed"));
    }
    let mut file = File::open(shard).map_err(io_error)?;
    let mut bytes = Vec::new();
    read_span(&mut file, span.offset, span.length.min(MAGIC.len() as u64), &mut bytes)?;
    if origin.format.is_some() || (path.is_none() && place.is_some() && bytes == MAGIC) {
        read_span(&mut file, span.offset, span.length, &mut bytes)?;
        span.check(crc32fast::hash(&bytes))?;
        let image = Decoder::new(Backend::Cpu)?.with_limits(options.limits).decode(&bytes)?;
        let Some((path, format)) = path.zip(origin.format) else { return Ok(0) };
        let bytes = convert::write(&image, format)?.bytes;
        return write(&path, &mut |output| output.write_all(&bytes)).map(|()| bytes.len() as u64);
    }
    match path {
        Some(path) => write(&path, &mut |output| span.copy(&file, output)).map(|()| span.length),
        None => span.copy(&file, io::sink()).map(|()| 0).map_err(io_error),
    }
}

/// Where a file may be written: below `output`, through no link, and on nothing that must stay.
fn path_within(output: &Path, name: &str, force: bool) -> Result<PathBuf> {
    let (mut path, mut existing) = (output.to_owned(), None::<std::fs::Metadata>);
    for part in name.split('/') {
        if !matches!(Path::new(part).components().collect::<Vec<_>>()[..], [Component::Normal(_)]) {
            return Err(Error::corrupt("the name leads out of the folder"));
        }
        if existing.is_some_and(|folder| folder.is_symlink()) {
            return Err(Error::new(
                ErrorKind::Io,
                format!("{} is a link, which is not followed", path.display()),
            ));
        }
        path.push(part);
        existing = path.symlink_metadata().ok();
    }
    if existing.is_some() && !force {
        return Err(Error::new(
            ErrorKind::Io,
            format!("{} exists; use --force to replace it", path.display()),
        ));
    }
    Ok(path)
}
