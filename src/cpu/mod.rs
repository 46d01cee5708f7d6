//! The CPU backend. It spreads a codec's work over the threads of rayon's current pool.

pub(crate) mod array;
mod assemble;
pub(crate) mod delta;
mod direct;
mod image;
pub(crate) mod pac;
mod resample;
mod tasks;
mod view;

pub(crate) use self::image::{
    decode_into, decode_reference, encode_patches, encode_patches_with, encode_rows, finish, verify,
};
pub(crate) use resample::resample_view;
pub(crate) use view::{decode_view, verify_view};
