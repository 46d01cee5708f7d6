//! Writes a set of shards so that killing the process damages none, and the next run can continue.

use super::plan::{PackPlan, RULES, contents_if};
use super::progress::Progress;
use super::shared_fit;
use crate::dataset::pipeline::{self, Pipeline};
use crate::dataset::shard::manifest::Manifest;
use crate::dataset::shard::writer::ShardWriter;
use crate::dataset::shard::{index, names};
use crate::dataset::storage::local::LocalFolder;
use crate::dataset::storage::ranged::io_error_at;
use crate::error::{Error, Result};
use crate::files::{self, UNFINISHED};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

fn staging_path(output: &Path, (part, parts): (usize, usize)) -> PathBuf {
    match parts {
        1 => output.join(format!("pack.{UNFINISHED}")),
        _ => output.join(format!("pack-{}-of-{parts}.{UNFINISHED}", part % parts)),
    }
}

/// Whether `pack` gives this file's name to something in its output folder.
pub(super) fn is_written_by_pack(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    let is_shard = name.to_str().and_then(names::parse_file_name).is_some();
    is_shard || name == index::NAME || files::is_named(path, UNFINISHED)
}

/// Whether a folder holds the output of `pack`, finished or not. For the front ends, and not part of the public API.
#[doc(hidden)]
pub fn is_packed(folder: impl AsRef<Path>) -> bool {
    let folder = folder.as_ref();
    folder.join(index::NAME).exists()
        || staging_path(folder, (0, 1)).exists()
        || names::list_shards(&LocalFolder::new(folder)).is_ok_and(|found| !found.is_empty())
}

/// Rebuilds the index of a folder of shards from their headers.
pub fn reindex(folder: impl AsRef<Path>) -> Result<()> {
    let bytes = index::build(&LocalFolder::new(folder.as_ref()))?;
    let path = folder.as_ref().join(index::NAME);
    files::write_whole(&path, true, |file| file.write_all(&bytes))
        .map_err(io_error_at(path.display()))
}

/// A folder within the output, which one `pack` or part at a time may use. It holds the shard that is being
/// written, and the finished shards that wait to replace an earlier set.
pub(super) struct StagingFolder<'a> {
    output: &'a Path,
    folder: PathBuf,
    lock: File,
}

impl<'a> StagingFolder<'a> {
    /// Creates and locks the folder, and removes the unfinished files of an earlier run.
    pub fn open(output: &'a Path, part: (usize, usize)) -> Result<Self> {
        let at_output = io_error_at(output.display());
        let folder = staging_path(output, part);
        let outputs = files::Outputs::new(false);
        outputs.create_folder(&folder).and_then(|()| outputs.finish()).map_err(&at_output)?;
        let lock = File::create(folder.join("lock")).map_err(&at_output)?;
        // Other errors are ignored, because some network file systems have no locks.
        if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
            return Err(at_output(io::Error::new(
                io::ErrorKind::WouldBlock,
                "another pack is writing to it",
            )));
        }
        for entry in fs::read_dir(&folder).map_err(io_error_at(folder.display()))?.flatten() {
            let path = entry.path();
            if path.extension().is_some_and(|extension| extension == UNFINISHED) {
                fs::remove_file(&path).map_err(io_error_at(path.display()))?;
            }
        }
        Ok(Self { output, folder, lock })
    }

    /// Removes the folder, unless it holds shards that a later run can use.
    pub fn close(self, is_done: bool) {
        drop(self.lock);
        if is_done
            || names::list_shards(&LocalFolder::new(&self.folder))
                .is_ok_and(|found| found.is_empty())
        {
            // If this fails, what is left does no harm, and the next pack removes it.
            fs::remove_dir_all(&self.folder).ok();
        }
    }

    pub fn pack(&self, mut plan: PackPlan, progress: &mut Progress) -> Result<()> {
        let shards = plan.shards();
        let count = shards.len();
        let manifests = plan.manifests(&shards, RULES);
        let earlier = names::list_shards(&LocalFolder::new(self.output))?;
        let replaces = self.must_replace(&earlier, &plan, &shards, &manifests)?;
        let destination = if replaces { &self.folder } else { self.output };
        let storage = LocalFolder::new(destination);

        let mut to_write = Vec::new();
        for (shard, (manifest, numbers)) in manifests.into_iter().zip(shards).enumerate() {
            if !plan.options.owns(shard) {
                continue;
            }
            let name = names::file_name(shard, count);
            if plan.can_resume(&storage, &name, &manifest, numbers.clone(), progress)? {
                progress.report.resumed += 1;
                progress
                    .advance(plan.catalog.files[numbers].iter().map(|file| file.bytes).sum())?;
            } else {
                to_write.push((name, manifest, numbers));
            }
        }
        let own: Vec<_> = (0..count).filter(|&shard| plan.options.owns(shard)).collect();
        if !to_write.is_empty() {
            plan.options.encode = shared_fit::options_for(&plan, progress)?;
        }
        self.write(plan, to_write, destination, progress)?;
        if replaces {
            self.replace(&earlier, count)?;
        }

        progress.report.shards = own.len();
        for shard in own {
            let path = self.output.join(names::file_name(shard, count));
            progress.report.shard_bytes +=
                path.metadata().map_err(io_error_at(path.display()))?.len();
        }
        // The shards' names must reach the disk before the index that refers to them.
        files::flush_folder(self.output).map_err(io_error_at(self.output.display()))?;
        // Each part looks only after it has finished, so at least the last one finds the set complete.
        progress.report.awaited =
            count.saturating_sub(names::list_shards(&LocalFolder::new(self.output))?.len());
        if progress.report.awaited > 0 {
            return Ok(());
        }
        reindex(self.output)
    }

    /// Tells whether the `earlier` shards in the output must be replaced, as opposed to continued. Without
    /// `force`, that is allowed only if they were packed from the same input under earlier rules.
    fn must_replace(
        &self,
        earlier: &[(usize, usize)],
        plan: &PackPlan,
        shards: &[Range<usize>],
        manifests: &[Manifest],
    ) -> Result<bool> {
        // Parts cannot agree on a moment at which to replace a set.
        let is_alone = plan.options.part.1 == 1;
        if (plan.options.force && is_alone) || earlier.is_empty() {
            return Ok(!earlier.is_empty());
        }
        let storage = LocalFolder::new(self.output);
        let outdated: Vec<_> = (0..RULES).map(|rules| plan.manifests(shards, rules)).collect();
        let mut replaces = false;
        for &(shard, count) in earlier {
            let name = names::file_name(shard, count);
            let is_in = |set: &[Manifest]| {
                count == set.len() && contents_if(&storage, &name, &set[shard]).is_some()
            };
            if is_in(manifests) {
                continue;
            }
            if !is_alone || !outdated.iter().any(|set| is_in(set)) {
                let advice = if is_alone {
                    "use --force to replace it"
                } else {
                    "parts need a folder without other shards"
                };
                let cause =
                    format!("it exists, and is not what these files and options give; {advice}");
                return Err(Error::invalid(cause).within(self.output.join(name).display()));
            }
            replaces = true;
        }
        Ok(replaces)
    }

    /// Writes each shard in the staging folder, and then moves it to `destination`. A shard is given as its
    /// name, its manifest and the numbers of its files.
    fn write(
        &self,
        plan: PackPlan,
        shards: Vec<(String, Manifest, Range<usize>)>,
        destination: &Path,
        progress: &mut Progress,
    ) -> Result<()> {
        let pool = pipeline::pool(plan.options.threads)?;
        let threads = pool.current_num_threads();
        let plan = Arc::new(plan);
        let shared = plan.clone();
        let prepare = move |(): &mut (), number| pool.install(|| shared.prepare(number));
        let numbers = shards.clone().into_iter().flat_map(|(_, _, numbers)| numbers);
        let mut prepared = Pipeline::new(numbers, threads, 2 * threads, prepare)?;
        for (name, manifest, numbers) in shards {
            let (draft, path) = (self.folder.join(&name), destination.join(&name));
            let fill = |file: &mut File| {
                let output = BufWriter::with_capacity(1 << 20, file);
                let modified = plan.modified_seconds(numbers.start);
                let mut writer = ShardWriter::new(output, &manifest, modified)?;
                if let Some(listing) =
                    plan.catalog.classes.listing().filter(|_| manifest.shard == 0)
                {
                    writer.add_text(names::CLASS_NAMES, &listing, modified)?;
                }
                for (number, file) in numbers.zip(&mut prepared) {
                    plan.add(&mut writer, number, file.map_err(io::Error::other)?, progress)?;
                }
                writer.finish()
            };
            let written =
                files::write_whole(&draft, true, fill).and_then(|()| fs::rename(&draft, &path));
            // An `Error` that was wrapped above already names its file.
            written
                .map_err(|error| error.downcast().unwrap_or_else(io_error_at(path.display())))?;
        }
        Ok(())
    }

    /// Moves the staged shards into the output. The earlier set is removed first, so that a killed process
    /// never leaves a mixture that looks complete.
    fn replace(&self, earlier: &[(usize, usize)], shards: usize) -> Result<()> {
        let at_output = io_error_at(self.output.display());
        let earlier = earlier.iter().map(|&(shard, count)| names::file_name(shard, count));
        for name in [index::NAME.to_owned()].into_iter().chain(earlier) {
            let path = self.output.join(name);
            if path.symlink_metadata().is_ok() {
                fs::remove_file(&path).map_err(io_error_at(path.display()))?;
            }
        }
        files::flush_folder(self.output).map_err(&at_output)?;
        for name in (0..shards).map(|shard| names::file_name(shard, shards)) {
            fs::rename(self.folder.join(&name), self.output.join(&name)).map_err(&at_output)?;
        }
        Ok(())
    }
}
