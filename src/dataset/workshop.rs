//! Writes a set of shards so that a kill harms none, and the next run goes on from it.

use super::event::Teller;
use super::pack_job::{Job, RULES, contents_if};
use super::pipeline::{self, Pipeline};
use super::{at, index, shard};
use crate::error::{Error, ErrorKind, Result};
use crate::files::{self, UNFINISHED};
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(super) fn workshop_name() -> String {
    format!("pack.{UNFINISHED}")
}

/// Whether `pack` gives this name to something in its output folder.
pub(super) fn is_written_by_pack(name: &Path) -> bool {
    let is_shard = name.to_str().and_then(shard::parse_file_name).is_some();
    is_shard || name == Path::new(index::NAME) || files::is_named(name, UNFINISHED)
}

/// A folder within the output, for one `pack` at a time. It holds the shard that is being written,
/// and those that wait to replace an earlier set.
pub(super) struct Workshop<'a> {
    output: &'a Path,
    folder: PathBuf,
    lock: File,
}

impl<'a> Workshop<'a> {
    pub fn open(output: &'a Path) -> Result<Self> {
        let folder = output.join(workshop_name());
        let outputs = files::Outputs::new(false);
        outputs.create_folder(&folder).and_then(|()| outputs.finish()).map_err(at(output))?;
        let lock = File::create(folder.join("lock")).map_err(at(output))?;
        // Some network file systems have no locks.
        if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
            return Err(
                Error::new(ErrorKind::Io, "another pack is writing to it").within(output.display())
            );
        }
        for entry in fs::read_dir(&folder).map_err(at(&folder))?.flatten() {
            if entry.path().extension().is_some_and(|extension| extension == UNFINISHED) {
                fs::remove_file(entry.path()).map_err(at(&entry.path()))?;
            }
        }
        Ok(Self { output, folder, lock })
    }

    pub fn close(self, is_done: bool) {
        drop(self.lock);
        if is_done || shard::found_in(&self.folder).is_ok_and(|found| found.is_empty()) {
            // What is left does no harm, and the next pack removes it.
            fs::remove_dir_all(&self.folder).ok();
        }
    }

    pub fn pack(&self, job: Job, teller: &mut Teller) -> Result<()> {
        let (shards, earlier) = (job.shards(), shard::found_in(self.output)?);
        let name = |shard| shard::file_name(shard, shards.len());
        let manifests: Vec<_> = (0..=RULES).map(|rules| job.manifests(&shards, rules)).collect();
        let rules_of = |&(shard, count): &(usize, usize)| {
            let path = self.output.join(name(shard));
            let matches =
                |rules: &u8| contents_if(&path, &manifests[usize::from(*rules)][shard]).is_some();
            (0..=RULES).rev().filter(|_| count == shards.len() && !job.options.force).find(matches)
        };
        let found: Vec<_> = earlier.iter().map(rules_of).collect();
        // Shards of these very files under earlier rules are packed again, as if by force.
        let replaces = found.iter().any(|&rules| rules != Some(RULES));
        let manifests = &manifests[usize::from(RULES)];
        if let Some(at) = found.iter().position(Option::is_none).filter(|_| !job.options.force) {
            let (shard, count) = earlier[at];
            let path = self.output.join(shard::file_name(shard, count));
            let cause = "it exists, and is not what these files and options give; use --force to replace it";
            return Err(Error::invalid(cause).within(path.display()));
        }
        let home = if replaces { &self.folder } else { self.output };
        let mut to_write = Vec::new();
        for (shard, numbers) in shards.iter().enumerate() {
            if job.resumes(&home.join(name(shard)), &manifests[shard], numbers.clone(), teller)? {
                teller.report.resumed += 1;
                teller.advance(
                    job.catalog.files[numbers.clone()].iter().map(|file| file.bytes).sum(),
                )?;
            } else {
                to_write.push((shard, numbers.clone()));
            }
        }

        let pool = pipeline::pool(job.options.threads)?;
        let (job, threads) = (Arc::new(job), pool.current_num_threads());
        let numbers = to_write.clone().into_iter().flat_map(|(_, numbers)| numbers);
        let shared = job.clone();
        let mut stored =
            Pipeline::new(numbers, threads, 2 * threads, move |(): &mut (), number| {
                pool.install(|| shared.store(number))
            })?;
        for (shard, numbers) in to_write {
            let (draft, path) = (self.folder.join(name(shard)), home.join(name(shard)));
            let fill = |file: &mut File| {
                let output = BufWriter::with_capacity(1 << 20, file);
                let mut writer =
                    shard::Writer::new(output, &manifests[shard], job.seconds(numbers.start))?;
                for (number, stored) in numbers.zip(&mut stored) {
                    job.add(&mut writer, number, stored.map_err(io::Error::other)?, teller)?;
                }
                writer.finish()
            };
            let written =
                files::write_whole(&draft, true, fill).and_then(|()| fs::rename(&draft, &path));
            // An error of our own has named its file.
            written.map_err(|error| error.downcast().unwrap_or_else(at(&path)))?;
        }
        drop((stored, job));

        if replaces {
            self.replace(&earlier, shards.len())?;
        }
        teller.report.shards = shards.len();
        for path in (0..shards.len()).map(|shard| self.output.join(name(shard))) {
            teller.report.shard_bytes += path.metadata().map_err(at(&path))?.len();
        }
        // The shards' names must be on the disk before the index that vouches for them.
        files::flush_folder(self.output).map_err(at(self.output))?;
        index::reindex(self.output)
    }

    /// The earlier set goes first, so that a kill never leaves a mixture that looks whole.
    fn replace(&self, earlier: &[(usize, usize)], shards: usize) -> Result<()> {
        let names = earlier.iter().map(|&(shard, count)| shard::file_name(shard, count));
        for path in
            [index::NAME.into()].into_iter().chain(names).map(|name: String| self.output.join(name))
        {
            if path.symlink_metadata().is_ok() {
                fs::remove_file(&path).map_err(at(&path))?;
            }
        }
        files::flush_folder(self.output).map_err(at(self.output))?;
        for name in (0..shards).map(|shard| shard::file_name(shard, shards)) {
            fs::rename(self.folder.join(&name), self.output.join(&name))
                .map_err(at(self.output))?;
        }
        Ok(())
    }
}
