//! What the vectorised codecs share. Each is written once, over `fearless_simd`'s portable vectors.

pub(crate) mod depth;
mod level;
pub(crate) mod pairs;
pub(crate) mod pixels;

pub(crate) use level::{Level, on_level};

/// Evaluates `$body` with a number as the constant `$name`, so that loops over it unroll. The number must be in the list.
macro_rules! with_constant {
    ($value:expr, $name:ident => $body:expr; $($known:literal)*) => {
        match $value {
            $($known => {
                const $name: usize = $known;
                $body
            })*
            other => unreachable!("there is no code for {other}"),
        }
    };
}
pub(crate) use with_constant;

/// Starts to load a value's cache line: into the first level of the cache if it `is_needed_soon`, and otherwise into the
/// second. It does nothing on processors other than x86-64.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(crate) fn prefetch_line<T>(value: &T, is_needed_soon: bool) {
    // SAFETY: every x86-64 processor has the instruction, and it changes nothing that a program can see.
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code)]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        let line = std::ptr::from_ref(value).cast();
        if is_needed_soon {
            _mm_prefetch::<_MM_HINT_T0>(line)
        } else {
            _mm_prefetch::<_MM_HINT_T1>(line)
        }
    }
}
