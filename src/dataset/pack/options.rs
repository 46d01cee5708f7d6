//! The options of packing and unpacking.

use crate::dataset::storage::fields::Fields;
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

    /// Sets how images are coded. [`Mode::Lll`](crate::Mode::Lll) and added overviews are refused.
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
