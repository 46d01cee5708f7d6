//! The files under a folder, paired into samples.

use super::fields::{self, DEFAULT_FIELD, Fields, Pattern};
use super::workshop::is_written_by_pack;
use super::{at, io_error};
use crate::error::{Error, ErrorKind, Result};
use crate::files;
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

/// It is small, as there may be millions.
#[derive(Clone, Copy)]
pub(super) struct File {
    /// Its path in `Catalog::paths`, and its key in the path.
    path_at: usize,
    path_length: u16,
    key: [u16; 2],
    /// The field whose pattern it matches.
    field: Option<u8>,
    is_paired: bool,
    pub bytes: u64,
    /// In nanoseconds since 1970.
    pub modified: u64,
}

pub(super) struct Catalog {
    /// Relative, and with `/` on every system.
    paths: String,
    /// Each sample's files in the order of the fields, and then the files that are in no sample.
    pub files: Vec<File>,
    pub samples: usize,
    pub fields: Vec<String>,
    pub classes: Vec<String>,
    /// Folders that lie where a class's would, hold no sample, and sort before a class.
    empty_classes: Vec<String>,
}

impl Catalog {
    /// Follows links. `output` is the resolved folder that `pack` writes to: what `pack` itself puts there is
    /// left out, and any other file there is part of the dataset.
    pub fn scan(root: &Path, fields: &Fields, output: Option<&Path>) -> Result<Self> {
        let patterns = fields.parse()?;
        let mut names: Vec<_> = fields.patterns.iter().map(|(name, _)| name.clone()).collect();
        names.extend(patterns.is_empty().then(|| DEFAULT_FIELD.into()));
        let mut catalog = Self {
            paths: String::new(),
            files: Vec::new(),
            samples: 0,
            fields: names,
            classes: Vec::new(),
            empty_classes: Vec::new(),
        };

        std::fs::read_dir(root).map_err(at(root))?;
        let is_output =
            |folder: &Path| output.is_some() && folder.canonicalize().ok().as_deref() == output;
        let is_wanted = |entry: &walkdir::DirEntry| {
            !(is_written_by_pack(entry.file_name().as_ref())
                && is_output(files::folder_of(entry.path())))
        };
        let mut class_folders = BTreeSet::new();
        for entry in
            walkdir::WalkDir::new(root).follow_links(true).into_iter().filter_entry(is_wanted)
        {
            let entry = entry.map_err(walk_error)?;
            if !entry.file_type().is_dir() {
                catalog
                    .add(root, entry.path(), &patterns)
                    .map_err(|error| error.within(entry.path().display()))?;
            } else if fields.classes && !is_output(entry.path()) {
                class_folders.extend(class_named_by(root, entry.path(), &patterns));
            }
        }
        catalog.pair(fields.classes);
        if catalog.samples == 0 {
            return Err(catalog.why_empty(fields).within(root.display()));
        }
        if fields.classes {
            let keys = (0..catalog.samples).map(|sample| catalog.key(catalog.file(sample, 0)));
            catalog.classes = fields::classes_of(keys);
            let shifts_a_class = |name: &String| {
                catalog.classes.binary_search(name).is_err_and(|at| at < catalog.classes.len())
            };
            catalog.empty_classes = class_folders.into_iter().filter(shifts_a_class).collect();
        }
        Ok(catalog)
    }

    /// Warns if the class numbers differ from those of a split that has samples in every folder.
    pub fn class_warning(&self) -> Option<String> {
        let (first, others) = self.empty_classes.split_first()?;
        let others =
            if others.is_empty() { String::new() } else { format!(", like {} more", others.len()) };
        Some(format!(
            "the class folder {first:?} holds no sample{others}, so it gets no number; the classes after it \
             have lower numbers than in a split where it has samples"
        ))
    }

    fn add(&mut self, root: &Path, full: &Path, patterns: &[Pattern]) -> Result<()> {
        let metadata = full.metadata().map_err(io_error)?;
        if !metadata.is_file() {
            return Err(Error::unsupported("not a regular file"));
        }
        let path = full.strip_prefix(root).ok().and_then(Path::to_str);
        let path =
            path.ok_or_else(|| Error::unsupported("the name is not UTF-8; rename the file"))?;
        let path = path.replace(std::path::MAIN_SEPARATOR, "/");
        let path_length =
            path.len().try_into().map_err(|_| Error::too_large("the path is too long"))?;

        let is_hidden = path.starts_with('.') || path.contains("/.");
        let matched = (!is_hidden).then(|| field_of(full, &path, patterns)).flatten();
        let since_1970 = metadata
            .modified()
            .ok()
            .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        self.files.push(File {
            path_at: self.paths.len(),
            path_length,
            key: matched.as_ref().map_or([0; 2], |(_, key)| [key.start as u16, key.end as u16]),
            field: matched.map(|(field, _)| field as u8),
            is_paired: false,
            bytes: metadata.len(),
            modified: since_1970.unwrap_or_default().as_nanos() as u64,
        });
        self.paths.push_str(&path);
        Ok(())
    }

    /// Of several files for one field of a sample, an `.l3` file is taken, or else the first by name.
    fn pair(&mut self, needs_class: bool) {
        let mut files = std::mem::take(&mut self.files);
        let preference =
            |file: &File| (!files::is_named(self.path(file).as_ref(), "l3"), self.path(file));
        files.sort_unstable_by(|a, b| {
            let place = |file| (self.key(file), file.field);
            place(a).cmp(&place(b)).then_with(|| preference(a).cmp(&preference(b)))
        });
        let mut samples = 0;
        for group in files.chunk_by_mut(|a, b| self.key(a) == self.key(b)) {
            let is_same_field = |a: &File, b: &File| a.field == b.field;
            let is_whole = group[0].field.is_some()
                && group.chunk_by(is_same_field).count() == self.fields.len();
            if is_whole && (!needs_class || self.key(&group[0]).contains('/')) {
                group.chunk_by_mut(is_same_field).for_each(|rivals| rivals[0].is_paired = true);
                samples += 1;
            }
        }
        let others: Vec<_> = files.extract_if(.., |file| !file.is_paired).collect();
        files.extend(others);
        (self.files, self.samples) = (files, samples);
    }

    fn why_empty(&self, fields: &Fields) -> Error {
        let describe = |(number, name): (usize, &String)| {
            let mut files = self.files.iter().filter(|file| file.field == Some(number as u8));
            match files.next() {
                Some(file) => format!("{name} has keys such as {:?}", self.key(file)),
                None if fields.patterns.is_empty() => "it holds no images".into(),
                None => format!("no file matches {:?}", fields.patterns[number].1),
            }
        };
        let found: Vec<_> = self.fields.iter().enumerate().map(describe).collect();
        let in_class = if fields.classes { " in a class's folder" } else { "" };
        Error::invalid(format!("there is no whole sample{in_class}: {}", found.join("; ")))
    }

    pub fn file(&self, sample: usize, field: usize) -> &File {
        &self.files[sample * self.fields.len() + field]
    }

    /// The number of files that are in samples.
    pub fn paired(&self) -> usize {
        self.samples * self.fields.len()
    }

    pub fn path(&self, file: &File) -> &str {
        &self.paths[file.path_at..][..file.path_length.into()]
    }

    pub fn key(&self, file: &File) -> &str {
        &self.path(file)[file.key[0].into()..file.key[1].into()]
    }

    pub fn unpaired(&self) -> impl Iterator<Item = &str> {
        let others = self.files[self.paired()..].iter();
        others.filter(|file| file.field.is_some()).map(|file| self.path(file))
    }
}

/// The class that a folder's samples would have, if it lies where the first field's keys start.
fn class_named_by(root: &Path, folder: &Path, patterns: &[Pattern]) -> Option<String> {
    let path = folder.strip_prefix(root).ok()?.to_str()?.replace(std::path::MAIN_SEPARATOR, "/");
    let name = path.strip_prefix(patterns.first().map_or("", |pattern| pattern.before))?;
    (!name.is_empty() && !name.starts_with('.') && !name.contains('/')).then(|| name.into())
}

fn walk_error(error: walkdir::Error) -> Error {
    match error.path().filter(|path| path.is_symlink() && !path.exists()) {
        Some(link) => Error::new(ErrorKind::Io, "it is a link to nothing; mend or remove it")
            .within(link.display()),
        None => io_error(error.into()),
    }
}

/// A file's field, and where its key lies in `path`.
fn field_of(full: &Path, path: &str, patterns: &[Pattern]) -> Option<(usize, Range<usize>)> {
    if patterns.is_empty() {
        return files::is_image(full).then(|| (0, 0..fields::split_extension(path).0.len()));
    }
    let matches = patterns
        .iter()
        .enumerate()
        .filter_map(|(field, pattern)| Some((field, pattern.key_in(path)?)));
    matches.max_by_key(|&(field, _)| patterns[field].length())
}
