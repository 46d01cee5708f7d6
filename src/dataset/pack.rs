//! From a folder to shards.

use super::catalog::Catalog;
use super::event::{Event, Report, Teller};
use super::pipeline::{self, Pipeline};
use super::shard::{self, Manifest, Origin};
use super::stored::{Stored, Summed};
use super::{Fields, at, contents, fields, index};
use crate::EncodeOptions;
use crate::files::{self, UNFINISHED};
use crate::format::{Error, ErrorKind, Limits, Mode, Result};
use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// About what tar adds to a file.
const MEMBER_BYTES: u64 = 2048;

/// How to [`pack`].
#[derive(Clone, Debug)]
pub struct PackOptions {
    fields: Fields,
    encode: EncodeOptions,
    limits: Limits,
    shard_bytes: u64,
    threads: usize,
    force: bool,
}

impl Default for PackOptions {
    fn default() -> Self {
        let (fields, encode, limits) = Default::default();
        Self { fields, encode, limits, shard_bytes: 256 << 20, threads: 0, force: false }
    }
}

impl PackOptions {
    /// Sets how files pair up into samples.
    #[must_use]
    pub fn fields(mut self, fields: Fields) -> Self {
        self.fields = fields;
        self
    }

    /// Sets how images are coded. [`Mode::Lll`] is refused.
    #[must_use]
    pub fn encode(mut self, options: EncodeOptions) -> Self {
        self.encode = options;
        self
    }

    /// Sets the limits on an image. One that exceeds them is packed as it is.
    #[must_use]
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Sets the bytes of input after which a shard ends: 256 MiB by default.
    #[must_use]
    pub fn shard_bytes(mut self, bytes: u64) -> Self {
        self.shard_bytes = bytes;
        self
    }

    /// Sets the threads: by default, or with 0, one for each core.
    #[must_use]
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = threads;
        self
    }

    /// Sets whether shards that the output folder holds are replaced. They stay until all new ones
    /// are written.
    #[must_use]
    pub fn force(mut self, force: bool) -> Self {
        self.force = force;
        self
    }
}

/// Packs every file under `source` into tar shards in `output`, and writes their index last.
///
/// The lossless images of samples become L3 files, each verified by decoding it. All else, damaged
/// images too, is kept as it is. After a kill, the same call goes on from the shards that were finished.
pub fn pack(
    source: impl AsRef<Path>,
    output: impl AsRef<Path>,
    options: &PackOptions,
    mut listener: impl FnMut(Event) -> ControlFlow<()>,
) -> Result<Report> {
    let (source, output) = (source.as_ref(), output.as_ref());
    if options.encode.mode == Mode::Lll {
        return Err(Error::invalid("shards cannot hold the mode lll"));
    }
    options.encode.header_for(1, 1, crate::PixelType::RGB8)?;
    let left_out = output.canonicalize().ok();
    if left_out.is_some() && left_out == source.canonicalize().ok() {
        return Err(
            Error::invalid("the shards need a folder of their own").within(output.display())
        );
    }
    let catalog = Catalog::scan(source, &options.fields, left_out.as_deref())?;
    let file_bytes = catalog.files.iter().map(|file| file.bytes).sum();
    let mut teller = Teller::new(&mut listener, file_bytes);
    catalog.unpaired().try_for_each(|path| teller.tell(Event::Unpaired(path)))?;
    (teller.report.samples, teller.report.files) = (catalog.samples, catalog.files.len());

    let job = Job { source: source.into(), catalog, options: options.clone() };
    let workshop = Workshop::open(output)?;
    let packed = workshop.pack(job, &mut teller);
    workshop.close(packed.is_ok());
    packed.map(|()| Report { file_bytes, ..teller.report })
}

struct Job {
    source: PathBuf,
    catalog: Catalog,
    options: PackOptions,
}

impl Job {
    /// The files of each shard. They depend only on the input, so a later run finds the same.
    fn shards(&self) -> Vec<Range<usize>> {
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
    fn source_of(&self, numbers: Range<usize>) -> u64 {
        let catalog = &self.catalog;
        let mut source = crc32fast::Hasher::new();
        source.update(format!("{:?}", self.options.encode).as_bytes());
        for (number, file) in numbers.clone().zip(&catalog.files[numbers]) {
            let key = (number < catalog.paired()).then(|| catalog.key(file));
            let facts = (catalog.path(file), key, self.class(number), file.bytes, file.modified);
            source.update(format!("{facts:?}").as_bytes());
        }
        source.finalize().into()
    }

    fn manifests(&self, shards: &[Range<usize>]) -> Vec<Manifest> {
        let mut previous = 0;
        let manifest = |(shard, numbers): (u64, &Range<usize>)| {
            let source = self.source_of(numbers.clone());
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

    /// Tells whether an earlier run has left this shard whole, and if so names its damaged images again.
    fn resumes(&self, path: &Path, manifest: &Manifest, teller: &mut Teller) -> Result<bool> {
        let (Some(members), Ok(file)) = (members_if(path, manifest), File::open(path)) else {
            return Ok(false);
        };
        if members.len() as u64 != manifest.files
            || members.iter().any(|member| member.span.copy(&file, io::sink()).is_err())
        {
            let line = format!("{}: it is damaged, so it is written again", path.display());
            return teller.tell(Event::Note(&line)).map(|()| false);
        }
        for member in members.iter().filter(|member| member.origin.was_damaged) {
            let error = Error::corrupt("it is damaged, and was packed as it is");
            teller.tell(Event::Failed(
                &error.within(self.source.join(&member.origin.path).display()),
            ))?;
        }
        Ok(true)
    }

    fn path(&self, number: usize) -> PathBuf {
        self.source.join(self.catalog.path(&self.catalog.files[number]))
    }

    fn store(&self, number: usize) -> Result<Stored> {
        let (path, PackOptions { encode, limits, .. }) = (self.path(number), &self.options);
        Stored::of(&path, number < self.catalog.paired(), encode, limits)
            .map_err(|error| error.within(path.display()))
    }

    fn seconds(&self, number: usize) -> u64 {
        self.catalog.files[number].modified / 1_000_000_000
    }

    fn add(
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
        let was_damaged =
            stored.remark.as_ref().is_some_and(|why| why.kind() == ErrorKind::Corrupt);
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
            writer.add_text(&shard::member_name(key, "cls"), &class.to_string(), modified)?;
        }
        if let Some(remark) = stored.remark {
            let line = format!("{}: {remark}; it is packed as it is", self.path(number).display());
            let told = match was_damaged {
                true => teller.tell(Event::Failed(&Error::corrupt(line))),
                false => teller.tell(Event::Note(&line)),
            };
            told.map_err(io::Error::other)?;
        }
        teller.advance(file.bytes).map_err(io::Error::other)
    }
}

/// The members of a shard, if it has this manifest.
fn members_if(path: &Path, expected: &Manifest) -> Option<Vec<contents::Member>> {
    let found = contents::read(path).ok()?;
    found.manifest.filter(|(manifest, _)| manifest == expected).map(|_| found.members)
}

pub(super) fn workshop_name() -> String {
    format!("pack.{UNFINISHED}")
}

/// A folder within the output, for one `pack` at a time. It holds the shard that is being written,
/// and those that wait to replace an earlier set.
struct Workshop<'a> {
    output: &'a Path,
    folder: PathBuf,
    lock: File,
}

impl<'a> Workshop<'a> {
    fn open(output: &'a Path) -> Result<Self> {
        let folder = output.join(workshop_name());
        fs::create_dir_all(&folder).map_err(at(output))?;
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

    fn close(self, is_done: bool) {
        drop(self.lock);
        if is_done || shard::found_in(&self.folder).is_ok_and(|found| found.is_empty()) {
            // What is left does no harm, and the next pack removes it.
            fs::remove_dir_all(&self.folder).ok();
        }
    }

    fn pack(&self, job: Job, teller: &mut Teller) -> Result<()> {
        let (shards, earlier) = (job.shards(), shard::found_in(self.output)?);
        let name = |shard| shard::file_name(shard, shards.len());
        let replaces = job.options.force && !earlier.is_empty();
        let manifests = job.manifests(&shards);
        let is_foreign = |&&(shard, count): &&(usize, usize)| {
            count != shards.len()
                || members_if(&self.output.join(name(shard)), &manifests[shard]).is_none()
        };
        if let Some(&(shard, count)) = earlier.iter().filter(|_| !replaces).find(is_foreign) {
            let path = self.output.join(shard::file_name(shard, count));
            let cause = "it exists, and is not what these files and options give; use --force to replace it";
            return Err(Error::invalid(cause).within(path.display()));
        }
        let home = if replaces { &self.folder } else { self.output };
        let mut to_write = Vec::new();
        for (shard, numbers) in shards.iter().enumerate() {
            if job.resumes(&home.join(name(shard)), &manifests[shard], teller)? {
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
        (0..shards).map(|shard| shard::file_name(shard, shards)).try_for_each(|name| {
            fs::rename(self.folder.join(&name), self.output.join(&name)).map_err(at(self.output))
        })
    }
}
