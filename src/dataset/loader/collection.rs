//! One folder or one set of shards. A dataset has one or more such collections.

use crate::dataset::pairing::catalog::Catalog;
use crate::dataset::pairing::classes::Classes;
use crate::dataset::shard::index::Index;
use crate::dataset::storage::ranged::Storage;
use crate::dataset::storage::remote::Remote;
use crate::error::{Error, Result};

/// Its methods count samples from its own first, and take a field as a place in [`Self::fields`].
pub(super) struct Collection {
    pub storage: Box<dyn Storage>,
    /// This is the storage again, if it is read over a network.
    pub remote: Option<Remote>,
    pub listing: Listing,
}

/// Tells where in the storage each sample's files lie.
pub(super) enum Listing {
    Shards(Index),
    Folder(Catalog),
}

impl Collection {
    pub fn len(&self) -> usize {
        match &self.listing {
            Listing::Shards(index) => index.samples,
            Listing::Folder(catalog) => catalog.samples,
        }
    }

    pub fn fields(&self) -> &[String] {
        match &self.listing {
            Listing::Shards(index) => &index.fields,
            Listing::Folder(catalog) => &catalog.fields,
        }
    }

    pub fn field_number(&self, name: &str) -> Result<usize> {
        field_number(self.fields(), name)
    }

    pub fn classes(&self) -> &Classes {
        match &self.listing {
            Listing::Shards(index) => &index.classes,
            Listing::Folder(catalog) => &catalog.classes,
        }
    }

    pub fn catalog(&self) -> Option<&Catalog> {
        match &self.listing {
            Listing::Shards(_) => None,
            Listing::Folder(catalog) => Some(catalog),
        }
    }

    pub fn key(&self, sample: usize) -> &str {
        match &self.listing {
            Listing::Shards(index) => index.key(sample),
            Listing::Folder(catalog) => catalog.key(catalog.file(sample, 0)),
        }
    }

    /// Gives the bytes that a sample's file had when it was listed.
    pub fn file_bytes(&self, sample: usize, field: usize) -> u64 {
        match &self.listing {
            Listing::Shards(index) => index.span(sample, field).length,
            Listing::Folder(catalog) => catalog.file(sample, field).bytes,
        }
    }

    /// Gives the name in the storage of the file, or the shard, that holds a sample's field.
    pub fn file_name(&self, sample: usize, field: usize) -> String {
        match &self.listing {
            Listing::Shards(index) => index.shard_name(sample),
            Listing::Folder(catalog) => catalog.path(catalog.file(sample, field)).into(),
        }
    }

    /// Puts the file's location before an error's message.
    pub fn name_file(&self, sample: usize, field: usize, mut error: Error) -> Error {
        if let Listing::Shards(index) = &self.listing {
            error = error.within(format_args!("{} of {}", index.fields[field], index.key(sample)));
        }
        error.within(self.storage.locate(&self.file_name(sample, field)))
    }
}

pub(super) fn field_number(fields: &[String], name: &str) -> Result<usize> {
    let missing = || Error::invalid(format!("the dataset has no field {name:?}, only {fields:?}"));
    fields.iter().position(|field| field == name).ok_or_else(missing)
}
