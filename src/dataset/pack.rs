//! From a folder to shards.

use super::Fields;
use super::catalog::Catalog;
use super::event::{Event, Report, Teller};
use super::pack_job::Job;
use super::workshop::Workshop;
use crate::EncodeOptions;
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::mode::Mode;
use std::ops::ControlFlow;
use std::path::Path;

/// How to [`pack`].
#[derive(Clone, Debug)]
pub struct PackOptions {
    fields: Fields,
    pub(super) encode: EncodeOptions,
    pub(super) limits: Limits,
    pub(super) shard_bytes: u64,
    pub(super) threads: usize,
    pub(super) force: bool,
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
/// A sample's lossless image becomes an L3 file, verified by decoding it, if [`unpack`](super::unpack) will
/// give back all that it holds. All else, damaged images too, is kept as it is. After a kill, the same call goes on from the shards that were finished.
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
    crate::container::Header::new(&options.encode, 1, 1, crate::PixelType::RGB8)?;
    let resolve = |path| crate::files::resolve(path).map_err(super::at(path));
    let resolved_output = resolve(output)?;
    if resolved_output == resolve(source)? {
        return Err(
            Error::invalid("the shards need a folder of their own").within(output.display())
        );
    }
    // A path through a folder that does not exist yet, such as `new/../out`, works only once it is resolved.
    let output = if output.is_dir() { output } else { &resolved_output };
    let catalog = Catalog::scan(source, &options.fields, Some(&resolved_output))?;
    let file_bytes = catalog.files.iter().map(|file| file.bytes).sum();
    let mut teller = Teller::new(&mut listener, file_bytes);
    catalog.unpaired().try_for_each(|path| teller.tell(Event::Unpaired(path)))?;
    if let Some(warning) = catalog.class_warning() {
        teller.tell(Event::Note(&format!("{}: {warning}", source.display())))?;
    }
    (teller.report.samples, teller.report.files) = (catalog.samples, catalog.files.len());

    let job = Job { source: source.into(), catalog, options: options.clone() };
    let workshop = Workshop::open(output)?;
    let packed = workshop.pack(job, &mut teller);
    workshop.close(packed.is_ok());
    packed.map(|()| Report { file_bytes, ..teller.report })
}
