//! Lets `Backend::Auto` go on with the CPU where the GPU has failed.

use crate::error::{Error, Result};
use std::sync::OnceLock;

#[derive(Default)]
pub(super) struct Fallback {
    first_cause: OnceLock<Error>,
}

impl Fallback {
    /// Passes on the GPU's result, unless it is a failure that the CPU might not have. Then it calls `on_cpu`.
    pub fn retry<T>(&self, on_gpu: Result<T>, on_cpu: impl FnOnce() -> Result<T>) -> Result<T> {
        let Err(cause) = &on_gpu else { return on_gpu };
        if !cause.is_particular_to_the_gpu() {
            return on_gpu;
        }
        log::info!("going on with the CPU: {cause}");
        let value = on_cpu()?;
        self.first_cause.get_or_init(|| cause.clone());
        Ok(value)
    }

    /// Tells why the CPU first had to take over, if it ever did.
    pub fn first_cause(&self) -> Option<&Error> {
        self.first_cause.get()
    }
}
