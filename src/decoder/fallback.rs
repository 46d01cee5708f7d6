//! Going on with the CPU where the GPU has failed.

use crate::error::{Error, ErrorKind, Result};
use std::fmt;
use std::sync::OnceLock;

/// It displays as a remark on where a decoder runs, which is empty until the CPU has taken over.
#[derive(Debug, Default)]
pub(super) struct Fallback {
    first_cause: OnceLock<Error>,
}

impl Fallback {
    /// Replaces a result if the GPU failed where the CPU may not.
    pub fn mend<T>(&self, result: &mut Result<T>, on_cpu: impl FnOnce() -> Result<T>) {
        let Err(cause) = result else { return };
        if matches!(cause.kind(), ErrorKind::Gpu | ErrorKind::TooLarge | ErrorKind::Unsupported) {
            log::info!("decoding on the CPU: {cause}");
            let second = on_cpu();
            if second.is_ok() {
                self.first_cause.get_or_init(|| cause.clone());
            }
            *result = second;
        }
    }
}

impl fmt::Display for Fallback {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.first_cause.get())
            .map_or(Ok(()), |cause| write!(formatter, ", or else the CPU ({cause})"))
    }
}
