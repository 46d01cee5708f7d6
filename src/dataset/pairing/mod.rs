//! Pairs a folder's files into samples, and numbers their classes.

pub(super) mod catalog;
pub(super) mod classes;
pub(super) mod fields;
