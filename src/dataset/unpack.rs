//! From shards back to a folder, or only as far as checking them.

use super::contents::{self, Member};
use super::event::{Event, Report, Teller};
use super::index::Index;
use super::pipeline::{self, Pipeline};
use super::{at, fields, index, io_error, read_span, shard, stored};
use crate::error::{Error, ErrorKind, Result};
use crate::limits::Limits;
use crate::magic::FileKind;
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
    let outputs = Arc::new(files::Outputs::new(options.force));
    let mut output = output;
    if let Some(given) = &mut output {
        let resolved = files::resolve(given).map_err(at(given))?;
        outputs.create_folder(&resolved).map_err(at(given))?;
        if !given.is_dir() {
            *given = resolved;
        }
        paths.iter().for_each(|shard| outputs.protect(shard));
        outputs.protect(&folder.join(index::NAME));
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
    let shared_outputs = outputs.clone();
    let work = move |(): &mut (), item: Result<(Arc<Path>, Member)>| {
        let (shard, member) = item?;
        let checked = index.iter().try_for_each(|index| check_class(index, &member));
        let output = output.as_deref().map(|folder| (folder, &*shared_outputs));
        let bytes = checked
            .and_then(|()| pool.install(|| restore(&shard, &member, output, &options.limits)));
        let bytes =
            bytes.map_err(|error| error.within(&member.origin.path).within(shard.display()))?;
        Ok((member, bytes))
    };
    let mut last_key = None;
    for outcome in Pipeline::new(members, threads, 2 * threads, work)? {
        match outcome {
            Ok((Member { place, span, origin, .. }, Restored { bytes, notes })) => {
                for note in notes {
                    teller.tell(Event::Note(&format!("{}: note: {note}", origin.path)))?;
                }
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
    outputs.finish().map_err(io_error)?;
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

#[derive(Default)]
struct Restored {
    /// The bytes that were written.
    bytes: u64,
    /// What an image that an earlier version converted cannot get back.
    notes: Vec<String>,
}

/// Writes a member under the `output` folder or, without one, only checks it.
fn restore(
    shard: &Path,
    member: &Member,
    output: Option<(&Path, &files::Outputs)>,
    limits: &Limits,
) -> Result<Restored> {
    let Member { origin, span, place, .. } = member;
    let mut file = File::open(shard).map_err(io_error)?;
    let read = |file: &mut File| {
        let mut bytes = Vec::new();
        read_span(file, span.offset, span.length, &mut bytes)?;
        span.check(crc32fast::hash(&bytes)).map(|()| bytes)
    };
    let decode = |bytes: &[u8]| Decoder::new(Backend::Cpu)?.with_limits(*limits).decode(bytes);

    let Some((folder, outputs)) = output else {
        let mut magic = Vec::new();
        read_span(
            &mut file,
            span.offset,
            span.length.min(FileKind::Image.magic().len() as u64),
            &mut magic,
        )?;
        if origin.was_damaged {
            // It is judged again, since an earlier version called some sound files damaged.
            let verdict = stored::load_image(&read(&mut file)?, limits);
            if let Some(error) = verdict.err().filter(|error| error.kind() == ErrorKind::Corrupt) {
                return Err(error.within("it was damaged when it was packed"));
            }
        } else if origin.format.is_some() || (place.is_some() && magic == FileKind::Image.magic()) {
            decode(&read(&mut file)?)?;
        } else {
            span.copy(&file, io::sink()).map_err(io_error)?;
        }
        return Ok(Restored::default());
    };
    let path = path_within(folder, &origin.path)?;
    let Some(format) = origin.format else {
        outputs.write(&path, |output| span.copy(&file, output)).map_err(io_error)?;
        return Ok(Restored { bytes: span.length, notes: Vec::new() });
    };
    outputs.check(&path).map_err(io_error)?;
    let convert::Written { bytes, notes } = convert::write(&decode(&read(&mut file)?)?, format)?;
    outputs.write(&path, |output| output.write_all(&bytes)).map_err(io_error)?;
    Ok(Restored { bytes: bytes.len() as u64, notes })
}

/// Gives a file's path, if it lies below `output` and leads through no link.
fn path_within(output: &Path, name: &str) -> Result<PathBuf> {
    let mut path = output.to_owned();
    for (depth, part) in name.split('/').enumerate() {
        if !matches!(Path::new(part).components().collect::<Vec<_>>()[..], [Component::Normal(_)]) {
            return Err(Error::corrupt("the name leads out of the folder"));
        }
        if depth > 0 && path.is_symlink() {
            let cause = format!("{} is a link, which is not followed", path.display());
            return Err(Error::new(ErrorKind::Io, cause));
        }
        path.push(part);
    }
    Ok(path)
}
