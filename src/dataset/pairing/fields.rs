//! Patterns that tell from a file's path which sample and field it belongs to.

use crate::error::{Error, Result};
use std::ops::Range;

/// The suffix of the shard member that holds a sample's class number, as in `KEY.cls`.
pub(crate) const CLASS: &str = "cls";
pub(crate) const MAX_FIELDS: usize = 64;

/// How the files under a folder pair up into samples.
///
/// By default each image is a sample, with the field `image`, and its key is its path without the
/// extension. Files and folders whose names start with a dot are in no sample.
#[derive(Clone, Debug, Default)]
pub struct Fields {
    pub(crate) patterns: Vec<(String, String)>,
    pub(crate) classes: bool,
    pub(crate) class_names: Option<Vec<String>>,
}

impl Fields {
    /// Adds a field. Its name has the characters `a-z`, `0-9` and `_`, and starts with a letter.
    ///
    /// The pattern is a path within the folder with one `*`, which may span folders. Files with the same
    /// text there, the *key*, form a sample. The extension matches in either case, and a closing `.*`
    /// matches any. A file that matches several patterns belongs to the longest.
    #[must_use]
    pub fn field(mut self, name: &str, pattern: &str) -> Self {
        self.patterns.push((name.into(), pattern.into()));
        self
    }

    /// Sets whether the first folder in a sample's key is its class.
    #[must_use]
    pub fn classes(mut self, classes: bool) -> Self {
        self.classes = classes;
        self
    }

    /// Turns classes on, and numbers them in the order of these names. Splits that are given the same names then
    /// agree on the numbers, even if some lack a class. A sample in a folder of another name is an error.
    #[must_use]
    pub fn class_names(mut self, names: &[impl AsRef<str>]) -> Self {
        self.class_names = Some(names.iter().map(|name| name.as_ref().into()).collect());
        self.classes(true)
    }

    pub(crate) fn parse(&self) -> Result<Vec<Pattern<'_>>> {
        check_names(self.patterns.iter().map(|(name, _)| name))?;
        self.patterns.iter().map(|(_, pattern)| Pattern::parse(pattern)).collect()
    }
}

/// Accepts the field names that `webdataset` leaves unchanged, except those that a batch uses for its own entries.
pub(crate) fn check_names<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<()> {
    let mut taken = vec!["class", CLASS, "key", "placement"];
    for (number, name) in names.into_iter().map(String::as_str).enumerate() {
        let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        let cause = if !is_plain || !name.starts_with(char::is_alphabetic) || name.len() > 64 {
            "must have up to 64 of a-z, 0-9 and _, and start with a letter"
        } else if taken.contains(&name) {
            "is taken"
        } else if number == MAX_FIELDS {
            "is one more than the 64 that a dataset can have"
        } else {
            taken.push(name);
            continue;
        };
        return Err(Error::invalid(format!("the field name {name:?} {cause}")));
    }
    Ok(())
}

pub(crate) struct Pattern<'a> {
    /// The text before the key.
    pub before: &'a str,
    /// The text between the key and the extension's dot.
    after: &'a str,
    /// The extension without its dot, or `*` for any.
    extension: Option<&'a str>,
}

impl<'a> Pattern<'a> {
    fn parse(pattern: &'a str) -> Result<Self> {
        if let Some((before, tail)) = pattern.trim_start_matches("./").split_once('*') {
            let (after, extension) = split_extension(tail);
            if !after.contains('*') && extension.is_none_or(|end| end == "*" || !end.contains('*'))
            {
                return Ok(Self { before, after, extension });
            }
        }
        Err(Error::invalid(format!("the pattern {pattern:?} needs one *, and may also end in .*")))
    }

    /// Counts the bytes that a path must match literally.
    pub fn length(&self) -> usize {
        self.before.len()
            + self.after.len()
            + self.extension.map_or(0, |end| 1 + end.trim_matches('*').len())
    }

    /// Finds the key in a path, if the path matches.
    pub fn key_in(&self, path: &str) -> Option<Range<usize>> {
        let stem = match (self.extension, split_extension(path)) {
            (None, _) => path,
            (Some("*"), (stem, _)) => stem,
            (Some(wanted), (stem, Some(found))) if found.eq_ignore_ascii_case(wanted) => stem,
            _ => return None,
        };
        let key = stem.strip_prefix(self.before)?.strip_suffix(self.after)?;
        (!key.is_empty()).then(|| self.before.len()..self.before.len() + key.len())
    }
}

pub(crate) fn split_extension(path: &str) -> (&str, Option<&str>) {
    let split = path.rsplit_once('.').filter(|(_, extension)| !extension.contains('/'));
    split.map_or((path, None), |(stem, extension)| (stem, Some(extension)))
}
