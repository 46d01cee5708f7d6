//! Which field of which sample a file is.

use crate::error::{Error, Result};
use std::ops::Range;

/// The field of a dataset that names none.
pub(super) const DEFAULT_FIELD: &str = "image";
/// What follows the key in the name of a sample's class number.
pub(super) const CLASS: &str = "cls";
pub(super) const MOST_FIELDS: usize = 64;

/// How the files under a folder pair up into samples.
///
/// By default each image is a sample, with the field `image`, and its key is its path without the
/// extension. Files and folders whose names start with a dot are in no sample.
#[derive(Clone, Debug, Default)]
pub struct Fields {
    pub(super) patterns: Vec<(String, String)>,
    pub(super) classes: bool,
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

    pub(super) fn parse(&self) -> Result<Vec<Pattern<'_>>> {
        check_names(self.patterns.iter().map(|(name, _)| name.as_str()))?;
        self.patterns.iter().map(|(_, pattern)| Pattern::parse(pattern)).collect()
    }
}

/// These are the names that `webdataset` keeps as they are, less those of a batch's other entries.
pub(super) fn check_names<'a>(names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut taken = vec!["class", CLASS, "key", "placement"];
    for (number, name) in names.enumerate() {
        let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        let cause = if !is_plain || !name.starts_with(char::is_alphabetic) || name.len() > 64 {
            "must have up to 64 of a-z, 0-9 and _, and start with a letter"
        } else if taken.contains(&name) {
            "is taken"
        } else if number == MOST_FIELDS {
            "is one more than the 64 that a dataset can have"
        } else {
            taken.push(name);
            continue;
        };
        return Err(Error::invalid(format!("the field name {name:?} {cause}")));
    }
    Ok(())
}

pub(super) struct Pattern<'a> {
    /// From the start of the path to the key.
    pub before: &'a str,
    /// From the key to the extension's dot.
    after: &'a str,
    /// Nothing if the pattern has none.
    extension: Option<&'a str>,
}

impl<'a> Pattern<'a> {
    fn parse(pattern: &'a str) -> Result<Self> {
        let parsed = pattern.trim_start_matches("./").split_once('*').map(|(before, rest)| {
            let (after, extension) = split_extension(rest);
            Self { before, after, extension }
        });
        let is_sound = |parsed: &Self| {
            !parsed.after.contains('*')
                && parsed.extension.is_none_or(|end| end == "*" || !end.contains('*'))
        };
        parsed.filter(is_sound).ok_or_else(|| {
            Error::invalid(format!("the pattern {pattern:?} needs one *, and may also end in .*"))
        })
    }

    /// The characters that a path must match.
    pub fn length(&self) -> usize {
        self.before.len()
            + self.after.len()
            + self.extension.map_or(0, |end| 1 + end.trim_matches('*').len())
    }

    /// Where the key lies in a path that matches.
    pub fn key_in(&self, path: &str) -> Option<Range<usize>> {
        let stem = match (self.extension, split_extension(path)) {
            (None, _) => path,
            (Some("*"), (stem, _)) => stem,
            (Some(wanted), (stem, found)) => found?.eq_ignore_ascii_case(wanted).then_some(stem)?,
        };
        let key = stem.strip_prefix(self.before)?.strip_suffix(self.after)?;
        (!key.is_empty()).then(|| self.before.len()..self.before.len() + key.len())
    }
}

pub(super) fn split_extension(path: &str) -> (&str, Option<&str>) {
    let split = path.rsplit_once('.').filter(|(_, extension)| !extension.contains('/'));
    split.map_or((path, None), |(stem, extension)| (stem, Some(extension)))
}

fn first_folder(key: &str) -> Option<&str> {
    Some(key.split_once('/')?.0)
}

/// The first folders of some keys, sorted.
pub(super) fn classes_of<'a>(keys: impl Iterator<Item = &'a str>) -> Vec<String> {
    let names: std::collections::BTreeSet<_> = keys.filter_map(first_folder).collect();
    names.into_iter().map(Into::into).collect()
}

pub(super) fn class_of(key: &str, classes: &[String]) -> Option<usize> {
    let folder = first_folder(key)?;
    classes.binary_search_by(|class| class.as_str().cmp(folder)).ok()
}
