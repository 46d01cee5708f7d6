//! Codes an array as its differences from an earlier one, the *base*. docs/delta-format.md has the specification.
//!
//! A training step moves every weight by about the same amount, so a float's last bit moves twice as far when its
//! exponent is one less. The base's exponent therefore sets the length of each code. Elements that are expected to stay
//! as they are get no code, and the few of them that do change are listed by position.

pub(crate) mod choice;
pub(crate) mod code;
mod list;
pub(crate) mod reference;
pub(crate) mod simd;
pub(crate) mod syntax;
pub(crate) mod wgsl;
