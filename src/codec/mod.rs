//! The codecs. Each has a folder with its syntax, its scalar reference, its vectorised code and its shaders.
//!
//! To add an image mode, add a variant to [`Mode`] and a folder that implements [`ImageCodec`]. The compiler
//! then asks for a line in the table below, and for each method that is missing.

pub(crate) mod array;
pub(crate) mod bits;
pub(crate) mod delta;
pub(crate) mod dense;
pub(crate) mod grid;
pub(crate) mod interface;
pub(crate) mod learned;
pub(crate) mod lll;
pub(crate) mod pac;
pub(crate) mod paeth;
mod patch;
pub(crate) mod payload;
pub(crate) mod rans;
pub(crate) mod simd;
pub(crate) mod value_table;
pub(crate) mod wgsl;

use crate::mode::Mode;
use interface::ImageCodec;

/// Makes the lookups in both directions from one table, so that no mode can be in only one of them.
macro_rules! container_modes {
    ($($mode:ident = $number:literal => $codec:expr,)*) => {
        impl Mode {
            /// The modes that an `.l3` file can have, the default first. Not part of the public API.
            #[doc(hidden)]
            pub const IN_CONTAINER: &[Self] = &[$(Self::$mode),*];

            /// Gives the mode's number in a file's header, and its codec. `Lll` has a container of its own.
            pub(crate) fn in_container(self) -> Option<(u8, &'static dyn ImageCodec)> {
                match self {
                    $(Self::$mode => Some(($number, &$codec)),)*
                    Self::Lll => None,
                }
            }

            pub(crate) fn from_number(number: u8) -> Option<Self> {
                match number {
                    $($number => Some(Self::$mode),)*
                    _ => None,
                }
            }
        }
    };
}

container_modes! {
    Dense = 1 => dense::Dense,
    Paeth = 0 => paeth::Paeth,
    Learned = 2 => learned::Learned,
}
