//! What the kernels that convert samples and write them to a buffer have in common.

use super::job::JOBS_AT;
use crate::codec::wgsl::{Library, add_files};
use crate::gpu_plan::device::Binding;
use crate::layout::Conversion;

/// These are the plan, the input, the status and the output.
pub(super) const BINDINGS: [Binding; 4] =
    [Binding::ReadBuffer, Binding::ReadBuffer, Binding::WrittenBuffer, Binding::WrittenBuffer];

/// Gives the shared parts of such a shader. The caller must add `JOB_WORDS` and `kernel`.
pub(super) fn library(conversion: Conversion) -> Library {
    let Conversion { from, to, scale, normalizes } = conversion;
    let mut library = Library::default();
    for (name, value) in [
        ("FROM_BITS", from.bits()),
        ("FROM_FRACTION", from.fraction_bits()),
        ("TO_BITS", to.bits()),
        ("TO_FRACTION", to.fraction_bits()),
        ("SCALE", scale),
        ("JOBS_AT", JOBS_AT),
    ] {
        library.number(name, value);
    }
    library.flag("FROM_SIGNED", from.is_signed_integer());
    library.flag("KEEPS_BITS", conversion.keeps_bits());
    library.flag("NORMALIZES", normalizes);
    add_files!(
        library,
        "../../shaders/",
        ["plan.wgsl", "numbers.wgsl", "soft_float.wgsl", "store_numbers.wgsl"]
    );
    library
}
