//! The options of packing and unpacking.

use crate::dataset::pairing::fields::Fields;
use crate::decoder::Backend;
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::options::EncodeOptions;

/// The options of [`pack`](fn@crate::dataset::pack).
#[derive(Clone, Debug)]
pub struct PackOptions {
    pub(super) fields: Fields,
    pub(super) encode: EncodeOptions,
    pub(super) limits: Limits,
    pub(super) shard_bytes: u64,
    pub(super) threads: usize,
    pub(super) force: bool,
    pub(super) only_samples: bool,
    /// If it is set, one fit serves all images and runs on this backend.
    pub(super) fit_backend: Option<Backend>,
    /// These are the part's number and the number of parts.
    pub(super) part: (usize, usize),
}

impl Default for PackOptions {
    fn default() -> Self {
        let (fields, encode, limits) = Default::default();
        Self {
            fields,
            encode,
            limits,
            shard_bytes: 256 << 20,
            threads: 0,
            force: false,
            only_samples: false,
            fit_backend: None,
            part: (0, 1),
        }
    }
}

impl PackOptions {
    /// Sets how files pair up into samples.
    #[must_use]
    pub fn fields(mut self, fields: Fields) -> Self {
        self.fields = fields;
        self
    }

    /// Sets how images are coded. [`Mode::Lll`](crate::Mode::Lll) and added overviews are refused.
    #[must_use]
    pub fn encode(mut self, options: EncodeOptions) -> Self {
        self.encode = options;
        self
    }

    /// Makes [`Mode::Learned`](crate::Mode::Learned) reuse a [`Fit`](crate::Fit) to some images from all over the
    /// dataset, and run it on this backend. That is far faster than a fit for each image. Other modes ignore it.
    #[must_use]
    pub fn reuse_fit(mut self, backend: Backend) -> Self {
        self.fit_backend = Some(backend);
        self
    }

    pub(super) fn reuses_fit(&self) -> bool {
        self.fit_backend.is_some() || self.encode.fit.is_some()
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

    /// Sets the number of threads. The default, 0, means one for each core.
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

    /// Sets whether files that are in no sample are left out. [`Report::left_out`](crate::dataset::Report::left_out)
    /// counts them.
    #[must_use]
    pub fn only_samples(mut self, only_samples: bool) -> Self {
        self.only_samples = only_samples;
        self
    }

    /// Writes only one of `parts` shares of the shards, so that as many processes can pack at once. They need the
    /// same files and options, and the last one to finish writes the index.
    ///
    /// Parts may be counted from 0 or from 1, because part `parts` is the same as part 0. A part never replaces
    /// other shards, even with [`Self::force`].
    #[must_use]
    pub fn part(mut self, part: usize, parts: usize) -> Self {
        self.part = (part, parts);
        self
    }

    /// Takes the [part](Self::part) from the environment variables of torchrun, or else from those of Slurm's `srun`.
    pub fn part_of_this_task(self) -> Result<Self> {
        let number = |name| std::env::var(name).ok()?.parse().ok();
        let names = [("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_NTASKS")];
        match names.into_iter().find_map(|(part, parts)| number(part).zip(number(parts))) {
            Some((part, parts)) => Ok(self.part(part, parts)),
            None => Err(Error::invalid(
                "the part `auto` needs the variables RANK and WORLD_SIZE, or SLURM_PROCID and SLURM_NTASKS",
            )),
        }
    }

    /// Whether a shard belongs to this part.
    pub(super) fn owns(&self, shard: usize) -> bool {
        let (part, parts) = self.part;
        shard % parts == part % parts
    }
}

/// The options of [`unpack`](crate::dataset::unpack) and [`verify`](crate::dataset::verify).
#[derive(Clone, Debug, Default)]
pub struct UnpackOptions {
    pub(super) limits: Limits,
    pub(super) threads: usize,
    pub(super) force: bool,
}

impl UnpackOptions {
    /// Sets the limits on an image.
    #[must_use]
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Sets the number of threads. The default, 0, means one for each core.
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
