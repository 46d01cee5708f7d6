//! What the fuzz targets share. See `docs/testing.md`.

pub mod checks;

use l3_codec::testing::cpu_levels;
use l3_codec::{Backend, Decoder};
use std::sync::LazyLock;

/// The reference, and then each of this CPU's vector levels.
pub static DECODERS: LazyLock<Vec<Decoder>> = LazyLock::new(|| {
    // Coverage is repeatable on one thread.
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap();
    let levels = cpu_levels();
    let vectorised = levels[..(levels.len() - 1).max(1)].iter().map(|level| level.decoder());
    let decoders = [Decoder::new(Backend::Reference).unwrap()].into_iter().chain(vectorised);
    decoders.map(|decoder| decoder.with_limits(checks::limits())).collect()
});

/// Defines a target that runs one of the checks.
#[macro_export]
macro_rules! target {
    ($check:ident) => {
        libfuzzer_sys::fuzz_target!(
            // libFuzzer aborts on any panic, but `convert::read` catches those of other crates' decoders.
            init: drop(std::panic::take_hook()),
            |data: &[u8]| {
                $crate::checks::$check(data, &$crate::DECODERS);
            }
        );
    };
}
