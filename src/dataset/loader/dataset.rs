//! An open dataset.

use super::collection::{Collection, Listing};
use super::sample_reader::SampleReader;
use crate::dataset::pack::staging::is_packed;
use crate::dataset::pairing::catalog::Catalog;
use crate::dataset::pairing::classes::Classes;
use crate::dataset::pairing::fields::Fields;
use crate::dataset::shard::index::{self, Index};
use crate::dataset::storage::local::LocalFolder;
use crate::dataset::storage::ranged::{Storage, io_error_at};
use crate::dataset::storage::remote::{Remote, RemoteOptions, Store};
use crate::error::{Error, Result};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

/// A list of samples that each have one file for every field. Those of one folder are sorted by key.
///
/// Clones are cheap. It holds no open file, so it can be used after a fork.
#[derive(Clone)]
pub struct Dataset(Arc<Joined>);

struct Joined {
    collections: Vec<Arc<Collection>>,
    /// Each collection's samples end before the number at its place here.
    ends: Vec<usize>,
    /// These are the fields that all collections have.
    fields: Vec<String>,
    /// These are the classes of all collections, if they differ from one to the next.
    merged_classes: Option<Classes>,
}

fn absolute(folder: &Path) -> Result<PathBuf> {
    std::path::absolute(folder).map_err(io_error_at(folder.display()))
}

impl Dataset {
    /// Opens a folder of shards. Any other folder is opened as a folder of images, with the default [`Fields`].
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = absolute(folder.as_ref())?;
        if !is_packed(&folder) && !folder.is_file() {
            return Self::from_folder(folder, &Fields::default());
        }
        let storage = LocalFolder::new(&folder);
        Self::of(Listing::Shards(Index::open(&storage)?), storage, None)
    }

    /// Pairs the files under a folder into samples, as [`pack`](fn@crate::dataset::pack) does.
    pub fn from_folder(folder: impl AsRef<Path>, fields: &Fields) -> Result<Self> {
        let folder = absolute(folder.as_ref())?;
        let catalog = Catalog::scan(&folder, fields, &|_| false, &|_| false)?;
        Self::of(Listing::Folder(catalog), LocalFolder::new(&folder), None)
    }

    /// Opens shards and their index in an object store.
    pub fn open_remote(store: impl Store + 'static, options: &RemoteOptions) -> Result<Self> {
        let remote = Remote::new(Box::new(store), options)?;
        if let Err(error) = remote.size(index::NAME) {
            let is_missing = error.kind() == io::ErrorKind::NotFound;
            let advice =
                if is_missing { "; a store must hold all that `l3 pack` wrote" } else { "" };
            return Err(io_error_at(remote.locate(index::NAME))(error).followed_by(advice));
        }
        Self::of(Listing::Shards(Index::open(&remote)?), remote.clone(), Some(remote))
    }

    fn of(
        listing: Listing,
        storage: impl Storage + 'static,
        remote: Option<Remote>,
    ) -> Result<Self> {
        Self::join(vec![Arc::new(Collection { storage: Box::new(storage), remote, listing })])
    }

    /// Joins datasets into one, which has the samples of one after those of another.
    ///
    /// It has the fields that they all have. If their classes differ, it has all of those, sorted and numbered anew.
    /// So it fails if only some have classes, or if they differ and one has [fixed names](Fields::class_names).
    pub fn concat(datasets: &[Self]) -> Result<Self> {
        Self::join(datasets.iter().flat_map(|dataset| dataset.0.collections.clone()).collect())
    }

    fn join(collections: Vec<Arc<Collection>>) -> Result<Self> {
        let first = collections.first().ok_or_else(|| Error::invalid("no dataset is given"))?;
        let (mut fields, mut ends, mut classes_differ) =
            (first.fields().to_vec(), Vec::new(), false);
        for collection in &collections {
            ends.push(ends.last().unwrap_or(&0) + collection.len());
            fields.retain(|field| collection.fields().contains(field));
            if fields.is_empty() {
                let cause = "it has none of the fields that the datasets before it share";
                return Err(Error::invalid(cause).within(&collection.storage));
            }
            classes_differ |= collection.classes().names != first.classes().names;
        }
        let mut merged_classes = None;
        if classes_differ {
            for collection in &collections {
                let cause = match collection.classes() {
                    Classes { names, .. } if names.is_empty() => {
                        "it has no classes, and another dataset has"
                    }
                    Classes { are_fixed: true, .. } => {
                        "its class names are fixed, and another dataset's differ"
                    }
                    _ => continue,
                };
                return Err(Error::invalid(cause).within(&collection.storage));
            }
            let names = collections.iter().flat_map(|collection| &collection.classes().names);
            merged_classes = Some(Classes::sorted(names.map(String::as_str)));
        }
        Ok(Self(Arc::new(Joined { collections, ends, fields, merged_classes })))
    }

    /// The number of samples, which is never 0.
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.0.ends[self.0.ends.len() - 1]
    }

    /// The names of the fields.
    pub fn fields(&self) -> &[String] {
        &self.0.fields
    }

    /// The names of the classes. There are none unless [`Fields::classes`] was set. They are sorted, unless
    /// [`Fields::class_names`] gave their order.
    pub fn classes(&self) -> &[String] {
        &self.class_list().names
    }

    fn class_list(&self) -> &Classes {
        self.0.merged_classes.as_ref().unwrap_or_else(|| self.0.collections[0].classes())
    }

    fn catalogs(&self) -> impl Iterator<Item = &Catalog> {
        self.0.collections.iter().filter_map(|collection| collection.catalog())
    }

    /// The files of a folder that match a field and are in no sample. Shards give none, because
    /// packing has reported them.
    pub fn unpaired(&self) -> Vec<&str> {
        self.catalogs().flat_map(Catalog::unpaired).collect()
    }

    /// A sample's key: the part of the path that its files share. It is `None` if there is no such sample.
    pub fn key(&self, sample: usize) -> Option<&str> {
        self.locate(sample).ok().map(|(collection, sample)| collection.key(sample))
    }

    /// The index of a sample's class in [`Self::classes`].
    pub fn class(&self, sample: usize) -> Option<usize> {
        self.class_list().number_of(self.key(sample)?)
    }

    /// Warnings about a dataset that still loads, one line each. They leave out what packing has reported.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings: Vec<_> = self.catalogs().flat_map(Catalog::warnings).collect();
        let fields = self.0.collections.iter().flat_map(|collection| collection.fields());
        for field in BTreeSet::from_iter(fields.filter(|field| !self.fields().contains(field))) {
            warnings.push(format!(
                "the field {field:?} is left out, because not all of the datasets have it"
            ));
        }
        if self.0.merged_classes.is_some() {
            warnings.push("the datasets have different classes, so those are numbered anew".into());
        }
        warnings
    }

    /// Reads a sample's file for a field. From shards, its checksum is verified, and an image usually comes
    /// as an L3 file.
    pub fn read(&self, sample: usize, field: &str) -> Result<Vec<u8>> {
        self.sample(sample)?.read(field)
    }

    /// Gives a reader for several fields of one sample. For the front ends, and not part of the public API.
    #[doc(hidden)]
    pub fn sample(&self, sample: usize) -> Result<SampleReader<'_>> {
        self.locate(sample).map(|(collection, sample)| SampleReader::new(collection, sample))
    }

    /// Gives a sample's collection, and its number in that.
    fn locate(&self, sample: usize) -> Result<(&Collection, usize)> {
        let at = self.0.ends.partition_point(|&end| end <= sample);
        let missing =
            || Error::invalid(format!("there is no sample {sample} among {}", self.len()));
        let collection = self.0.collections.get(at).ok_or_else(missing)?;
        Ok((collection, sample + collection.len() - self.0.ends[at]))
    }

    pub(super) fn remotes(&self) -> impl Iterator<Item = &Remote> {
        self.0.collections.iter().filter_map(|collection| collection.remote.as_ref())
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = |collection: &Arc<Collection>| format!("{:?}", collection.storage.to_string());
        let places: Vec<_> = self.0.collections.iter().map(place).collect();
        write!(
            formatter,
            "{} samples of {:?} in {}",
            self.len(),
            self.fields(),
            places.join(" and ")
        )
    }
}
