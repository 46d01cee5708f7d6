//! Safe reading and writing of local files, shared by datasets, archives and the `l3` program. Not part of the public API.

mod flush;
mod input;
#[cfg(feature = "dataset")]
mod kind;
mod output;
mod write_behind;

pub(crate) use flush::{flush_file, flush_folder};
pub use input::{Input, RandomInput, read};
#[cfg(feature = "dataset")]
pub use kind::*;
pub(crate) use output::is_plain_name;
pub use output::{Outputs, UNFINISHED, folder_of, resolve, resolve_name, write_whole};
pub use write_behind::write_behind;
