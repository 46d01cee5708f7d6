//! A folder of the local file system as a [`Storage`].

use super::ranged::{OpenFile, Storage};
use crate::error::Error;
use std::fmt;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub(crate) struct LocalFolder(PathBuf);

impl LocalFolder {
    pub fn new(path: &Path) -> Self {
        Self(path.into())
    }
}

impl Storage for LocalFolder {
    fn list(&self) -> io::Result<Vec<String>> {
        if self.0.is_file() {
            return Err(io::Error::other(Error::invalid("it is a file; name its folder")));
        }
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            // A name that is not UTF-8 cannot be part of a dataset.
            names.extend(entry?.file_name().into_string().ok());
        }
        Ok(names)
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        Ok(self.0.join(name).metadata()?.len())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn OpenFile>> {
        Ok(Box::new(File::open(self.0.join(name))?))
    }

    fn locate(&self, name: &str) -> String {
        self.0.join(name).display().to_string()
    }
}

impl fmt::Display for LocalFolder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(formatter)
    }
}

impl OpenFile for File {}
