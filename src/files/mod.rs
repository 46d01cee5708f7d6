//! Safe reading and writing of local files, shared by datasets and the `l3` program. Not part of the public API.

mod flush;
mod input;
mod kind;
mod output;

pub(crate) use flush::flush_folder;
pub use input::{Input, RandomInput, read};
pub use kind::*;
pub use output::{Outputs, UNFINISHED, folder_of, resolve, resolve_name, write_whole};
