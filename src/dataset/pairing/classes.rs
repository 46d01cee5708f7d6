//! The names of a dataset's classes, and the class of a key.

use crate::error::{Error, Result};
use std::collections::{BTreeSet, HashMap};

/// A class's number is its place in `names`. A dataset without classes has no names.
#[derive(Default)]
pub(crate) struct Classes {
    pub names: Vec<String>,
    /// Whether the user gave the names. Otherwise they are the sorted folders that hold samples.
    pub are_fixed: bool,
    numbers: HashMap<String, usize>,
}

fn folder_of(key: &str) -> Option<&str> {
    Some(key.split_once('/')?.0)
}

impl Classes {
    fn new(names: Vec<String>, are_fixed: bool) -> Self {
        Self { numbers: names.iter().cloned().zip(0..).collect(), names, are_fixed }
    }

    /// Sorts these names, and keeps one of each.
    pub fn sorted<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        Self::new(BTreeSet::from_iter(names).into_iter().map(Into::into).collect(), false)
    }

    /// Takes the first folders of these keys.
    pub fn of_keys<'a>(keys: impl Iterator<Item = &'a str>) -> Self {
        Self::sorted(keys.filter_map(folder_of))
    }

    /// Takes names in the user's order.
    pub fn fixed(names: Vec<String>) -> Result<Self> {
        let classes = Self::new(names, true);
        for (number, name) in classes.names.iter().enumerate() {
            let cause = if name.is_empty() || name.contains(['/', '\n']) {
                "cannot be the name of a folder"
            } else if classes.numbers[name] != number {
                "is given twice"
            } else {
                continue;
            };
            return Err(Error::invalid(format!("the class name {name:?} {cause}")));
        }
        if classes.names.is_empty() {
            return Err(Error::invalid("the list of class names is empty"));
        }
        Ok(classes)
    }

    /// Gives the number of the class that a key's first folder names.
    pub fn number_of(&self, key: &str) -> Option<usize> {
        self.numbers.get(folder_of(key)?).copied()
    }

    /// Fails unless each of these keys has a class.
    pub fn check_covers<'a>(&self, mut keys: impl Iterator<Item = &'a str>) -> Result<()> {
        let Some(key) = keys.find(|key| self.number_of(key).is_none()) else { return Ok(()) };
        let folder = folder_of(key).unwrap_or_default();
        Err(Error::invalid(format!("the folder {folder:?} is not among the class names")))
    }

    /// Gives the text that shards store of fixed names: one name on each line.
    pub fn listing(&self) -> Option<String> {
        self.are_fixed.then(|| self.names.join("\n"))
    }

    pub fn from_listing(listing: &str) -> Result<Self> {
        Self::fixed(listing.split('\n').map(Into::into).collect())
    }
}
