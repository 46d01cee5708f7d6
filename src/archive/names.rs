//! Finds a tensor by its name, among those of one file or of a whole folder.

use std::collections::{HashMap, HashSet};

/// Gives the name that sets a tensor apart from those of a folder's other files.
fn full_name(file: &str, name: &str) -> String {
    if name.is_empty() { file.into() } else { format!("{file}:{name}") }
}

/// Maps names to the numbers that the caller has for its tensors. A `file` is a path within a folder, if there is a folder.
#[derive(Default)]
pub(super) struct Names {
    full: HashMap<String, usize>,
    /// If several files have a name, this has the first of their tensors, and the name is also in `shared`.
    short: HashMap<String, usize>,
    shared: HashSet<String>,
}

impl Names {
    /// Tells whether the name was new in its file.
    pub fn insert(&mut self, file: Option<&str>, name: &str, number: usize) -> bool {
        let is_first = *self.short.entry(name.into()).or_insert(number) == number;
        if !is_first {
            self.shared.insert(name.into());
        }
        file.map_or(is_first, |file| {
            *self.full.entry(full_name(file, name)).or_insert(number) == number
        })
    }

    /// Gives the shortest name by which [`Self::find`] finds this tensor.
    pub fn shortest(&self, file: Option<&str>, name: &str) -> String {
        let is_unclear =
            name.is_empty() || self.shared.contains(name) || self.full.contains_key(name);
        file.filter(|_| is_unclear).map_or_else(|| name.into(), |file| full_name(file, name))
    }

    pub fn is_shared(&self, name: &str) -> bool {
        self.shared.contains(name)
    }

    /// Takes a full name, or a short one that only one file has.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.full.get(name).or(self.short.get(name).filter(|_| !self.is_shared(name))).copied()
    }

    /// Finds what corresponds to a tensor of another checkpoint, which may have divided its tensors among other files.
    pub fn counterpart(&self, file: Option<&str>, name: &str) -> Option<usize> {
        let in_same_file = file.and_then(|file| self.full.get(&full_name(file, name)));
        // What has no name is known only by its file.
        let may_have_moved = !name.is_empty() || file.is_none();
        in_same_file.or(self.short.get(name).filter(|_| may_have_moved)).copied()
    }
}
