//! Unpacks a set of shards into a folder, or verifies it.

use super::options::UnpackOptions;
use super::progress::{Event, Progress, Report};
use super::restore::{self, Restored};
use crate::dataset::pipeline::{self, Pipeline};
use crate::dataset::shard::index::{self, Index};
use crate::dataset::shard::member::Member;
use crate::dataset::shard::{names, salvage};
use crate::dataset::storage::local::LocalFolder;
use crate::dataset::storage::ranged::{OpenFile, Storage, io_error_at};
use crate::error::{Error, Result};
use crate::files::{self, Outputs};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

/// Writes every file in the shards under its original name in `output`, and nothing outside that folder. An
/// image that was converted gets its format, samples and metadata back. Any other file gets its exact bytes.
///
/// It needs no index. A damaged file, a missing shard and a shard from another set are each reported as an
/// [`Event::Failed`], and everything else is still restored.
pub fn unpack(
    shards: impl AsRef<Path>,
    output: impl AsRef<Path>,
    options: &UnpackOptions,
    mut listener: impl FnMut(Event) -> ControlFlow<()>,
) -> Result<Report> {
    let (folder, output) = (shards.as_ref(), output.as_ref());
    let mut pass = ShardPass::new(Arc::new(LocalFolder::new(folder)), &mut listener)?;
    pass.check_set()?;

    let outputs = Arc::new(Outputs::new(options.force));
    let resolved = files::resolve(output).map_err(io_error_at(output.display()))?;
    outputs.create_folder(&resolved).map_err(io_error_at(output.display()))?;
    // A path through a folder that does not exist, such as `new/../out`, works only once it is resolved.
    let output = if output.is_dir() { output.into() } else { resolved };
    for name in &pass.shards {
        outputs.protect(&folder.join(&**name));
    }
    outputs.protect(&folder.join(index::NAME));

    let (shared, limits) = (outputs.clone(), options.limits);
    let report = pass.run(options.threads, move |shard, member| {
        restore::restore_member(shard, member, &output, &shared, &limits)
    })?;
    outputs.finish().map_err(Error::from_io)?;
    Ok(report)
}

/// Checks every file in the shards, decodes every L3 image in a sample, and checks the class
/// numbers and the index.
pub fn verify(
    shards: impl AsRef<Path>,
    options: &UnpackOptions,
    mut listener: impl FnMut(Event) -> ControlFlow<()>,
) -> Result<Report> {
    let mut pass = ShardPass::new(Arc::new(LocalFolder::new(shards.as_ref())), &mut listener)?;
    let mut index = None;
    if let Some(expected) = pass.check_set()? {
        let checked = check_index(&*pass.storage, &expected);
        index = Some(Index::parse(expected)?);
        if let Err(error) = checked {
            pass.progress.emit(Event::Failed(&error))?;
        }
    }
    let limits = options.limits;
    pass.run(options.threads, move |shard, member| {
        if let Some(index) = &index {
            restore::verify_class(index, member)?;
        }
        restore::verify_member(shard, member, &limits).map(|()| Restored::default())
    })
}

fn check_index(storage: &dyn Storage, expected: &[u8]) -> Result<()> {
    if storage.read_all(index::NAME)? != expected {
        let error = Error::corrupt("it does not match the shards; `l3 index` rebuilds it");
        return Err(error.within(storage.locate(index::NAME)));
    }
    Ok(())
}

/// One pass over every member of the shards in a storage.
struct ShardPass<'a> {
    storage: Arc<dyn Storage>,
    /// The names of the shards, in order.
    shards: Vec<Arc<str>>,
    progress: Progress<'a>,
    /// The error that `check_set` reported, which `run` does not report again.
    reported: Option<Error>,
}

impl<'a> ShardPass<'a> {
    fn new(
        storage: Arc<dyn Storage>,
        listener: &'a mut dyn FnMut(Event) -> ControlFlow<()>,
    ) -> Result<Self> {
        let found = names::list_shards(&*storage)?;
        let shards: Vec<Arc<str>> =
            found.iter().map(|&(shard, count)| names::file_name(shard, count).into()).collect();
        let shard_bytes = shards.iter().flat_map(|name| storage.size(name)).sum();
        let mut progress = Progress::new(listener, shard_bytes);
        progress.report = Report { shards: shards.len(), shard_bytes, ..Report::default() };
        Ok(Self { storage, shards, progress, reported: None })
    }

    /// Builds the index that the shards should have. If that fails, it reports the first thing that is
    /// wrong with the set as a whole.
    fn check_set(&mut self) -> Result<Option<Vec<u8>>> {
        match index::build(&*self.storage) {
            Ok(index) => Ok(Some(index)),
            Err(error) if self.shards.is_empty() => Err(error),
            Err(error) => {
                self.progress.emit(Event::Failed(self.reported.insert(error)))?;
                Ok(None)
            }
        }
    }

    /// Calls `visit` for every member, on several threads, and reports the results in order.
    fn run(
        self,
        threads: usize,
        visit: impl Fn(&dyn OpenFile, &Member) -> Result<Restored> + Send + Sync + 'static,
    ) -> Result<Report> {
        let Self { storage, shards, mut progress, reported } = self;
        let shared = storage.clone();
        let members = shards.into_iter().flat_map(move |name| {
            match salvage::read_contents(&*shared, &name) {
                Ok(contents) => {
                    let members =
                        contents.members.into_iter().map(|member| Ok((name.clone(), member)));
                    members.chain(contents.damage.map(Err)).collect()
                }
                Err(error) => vec![Err(error)],
            }
        });
        let pool = pipeline::pool(threads)?;
        let threads = pool.current_num_threads();
        let work = move |(): &mut (), item: Result<(Arc<str>, Member)>| {
            let (name, member) = item?;
            match pool.install(|| visit(&*storage.open(&name).map_err(Error::from_io)?, &member)) {
                Ok(restored) => Ok((member, restored)),
                Err(error) => Err(error.within(&member.origin.path).within(storage.locate(&name))),
            }
        };
        let mut last_key = None;
        for result in Pipeline::new(members, threads, 2 * threads, work)? {
            match result {
                Ok((Member { sample, span, origin, .. }, Restored { bytes, notes })) => {
                    for note in notes {
                        progress.emit(Event::Note(&format!("{}: note: {note}", origin.path)))?;
                    }
                    let key = sample.map(|sample| sample.key);
                    progress.report.samples += usize::from(key.is_some() && key != last_key);
                    last_key = key;
                    progress.report.files += 1;
                    progress.report.file_bytes += bytes;
                    progress.advance(span.length)?;
                }
                Err(error) if reported.as_ref() == Some(&error) => {}
                Err(error) => progress.emit(Event::Failed(&error))?,
            }
        }
        Ok(progress.report)
    }
}
