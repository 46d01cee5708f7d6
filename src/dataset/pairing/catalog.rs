//! The files under a folder, paired into samples.

use super::classes::Classes;
use super::fields::{self, Fields, Pattern};
use crate::dataset::images::{DEFAULT_FIELD, is_image};
use crate::dataset::storage::ranged::io_error_at;
use crate::error::{Error, ErrorKind, Result};
use crate::files;
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

/// One file of the folder. The struct is kept small, because there may be millions.
#[derive(Clone, Copy)]
pub(crate) struct CatalogFile {
    /// Where its path starts in `Catalog::paths`.
    path_at: usize,
    path_length: u16,
    /// Where its key starts and ends within its path.
    key: [u16; 2],
    /// The field whose pattern it matches.
    field: Option<u8>,
    is_paired: bool,
    pub bytes: u64,
    /// The time of its last modification, in nanoseconds since 1970.
    pub modified: u64,
}

pub(crate) struct Catalog {
    /// All paths, back to back. They are relative, and use `/` on every system.
    paths: String,
    /// Each sample's files in the order of the fields, and then the files that are in no sample.
    pub files: Vec<CatalogFile>,
    pub samples: usize,
    pub fields: Vec<String>,
    pub classes: Classes,
    /// The class folders that hold no sample, and so get no number. Only those that sort before a class
    /// are listed, because only they shift another class's number.
    empty_classes: Vec<String>,
    /// This many arrays are in no sample, because the folder also has other images.
    arrays_passed_over: usize,
}

impl Catalog {
    /// Lists the files under `root`, following links. It leaves out each file or folder that `is_excluded`
    /// accepts. The folder that `is_output` accepts is searched, but is not taken for a class.
    pub fn scan(
        root: &Path,
        fields: &Fields,
        is_excluded: &dyn Fn(&Path) -> bool,
        is_output: &dyn Fn(&Path) -> bool,
    ) -> Result<Self> {
        let patterns = fields.parse()?;
        let mut names: Vec<_> = fields.patterns.iter().map(|(name, _)| name.clone()).collect();
        if names.is_empty() {
            names.push(DEFAULT_FIELD.into());
        }
        let mut catalog = Self {
            paths: String::new(),
            files: Vec::new(),
            samples: 0,
            fields: names,
            classes: Classes::default(),
            empty_classes: Vec::new(),
            arrays_passed_over: 0,
        };

        std::fs::read_dir(root).map_err(io_error_at(root.display()))?;
        let mut class_folders = BTreeSet::new();
        let walk = walkdir::WalkDir::new(root).follow_links(true).into_iter();
        for entry in walk.filter_entry(|entry| !is_excluded(entry.path())) {
            let entry = entry.map_err(walk_error)?;
            if !entry.file_type().is_dir() {
                catalog
                    .add(root, entry.path(), &patterns)
                    .map_err(|error| error.within(entry.path().display()))?;
            } else if fields.classes && !is_output(entry.path()) {
                class_folders.extend(class_named_by(root, entry.path(), &patterns));
            }
        }
        if patterns.is_empty() {
            catalog.pass_over_arrays_beside_images();
        }
        catalog.pair(fields.classes, !patterns.is_empty());
        if catalog.samples == 0 {
            return Err(catalog.why_empty(fields).within(root.display()));
        }
        if fields.classes {
            let keys = (0..catalog.samples).map(|sample| catalog.key(catalog.file(sample, 0)));
            if let Some(names) = &fields.class_names {
                let classes = Classes::fixed(names.clone())?;
                classes.check_covers(keys).map_err(|error| error.within(root.display()))?;
                return Ok(Self { classes, ..catalog });
            }
            catalog.classes = Classes::of_keys(keys);
            let names = &catalog.classes.names;
            let shifts_a_class =
                |name: &String| names.binary_search(name).is_err_and(|at| at < names.len());
            catalog.empty_classes = class_folders.into_iter().filter(shifts_a_class).collect();
        }
        Ok(catalog)
    }

    /// Gives a line for each thing about the samples that the user may not expect.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let Self { arrays_passed_over: arrays, samples, .. } = self;
        // With one array for each image or fewer, they are surely annotations.
        let of_arrays = (arrays > samples).then(|| {
            format!(
                "its {arrays} .npy files are in no sample, because it also holds other images; \
                 to take them, give the field image the pattern *.npy"
            )
        });
        self.class_warning().into_iter().chain(of_arrays)
    }

    /// Warns if the class numbers differ from those of a split that has samples in every folder.
    fn class_warning(&self) -> Option<String> {
        let (first, others) = self.empty_classes.split_first()?;
        let others =
            if others.is_empty() { String::new() } else { format!(", like {} more", others.len()) };
        Some(format!(
            "the class folder {first:?} holds no sample{others}, so it gets no number; the classes after it \
             have lower numbers than in a split where it has samples, unless both are given class names"
        ))
    }

    fn add(&mut self, root: &Path, full: &Path, patterns: &[Pattern]) -> Result<()> {
        let metadata = full.metadata().map_err(Error::from_io)?;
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
        let matched = if is_hidden { None } else { field_of(full, &path, patterns) };
        let since_1970 = metadata
            .modified()
            .ok()
            .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        self.files.push(CatalogFile {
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

    fn is_named(&self, file: &CatalogFile, extension: &str) -> bool {
        files::is_named(self.path(file).as_ref(), extension)
    }

    /// Arrays that lie among other images are their annotations, and not samples of their own.
    fn pass_over_arrays_beside_images(&mut self) {
        let mut files = std::mem::take(&mut self.files);
        if files.iter().any(|file| file.field.is_some() && !self.is_named(file, "npy")) {
            for file in &mut files {
                if file.field.is_some() && self.is_named(file, "npy") {
                    (file.field, file.key) = (None, [0; 2]);
                    self.arrays_passed_over += 1;
                }
            }
        }
        self.files = files;
    }

    /// Groups the files into samples. If several match one field of a sample, an `.l3` file is preferred,
    /// and then the first by name.
    fn pair(&mut self, needs_class: bool, has_patterns: bool) {
        let mut files = std::mem::take(&mut self.files);
        let preference = |file: &CatalogFile| {
            // An OpenEXR, GIF or PFM file beside a photograph of the same name is its depth map or its mask.
            let is_companion =
                !has_patterns && ["exr", "gif", "pfm"].iter().any(|end| self.is_named(file, end));
            (!self.is_named(file, "l3"), is_companion, self.path(file))
        };
        files.sort_unstable_by(|a, b| {
            let place = |file| (self.key(file), file.field);
            place(a).cmp(&place(b)).then_with(|| preference(a).cmp(&preference(b)))
        });
        let mut samples = 0;
        for group in files.chunk_by_mut(|a, b| self.key(a) == self.key(b)) {
            let is_same_field = |a: &CatalogFile, b: &CatalogFile| a.field == b.field;
            let is_whole = group[0].field.is_some()
                && group.chunk_by(is_same_field).count() == self.fields.len();
            if is_whole && (!needs_class || self.key(&group[0]).contains('/')) {
                group.chunk_by_mut(is_same_field).for_each(|rivals| rivals[0].is_paired = true);
                samples += 1;
            }
        }
        let others: Vec<_> = files.extract_if(.., |file| !file.is_paired).collect();
        files.extend(others);
        self.files = files;
        self.samples = samples;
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

    pub fn file(&self, sample: usize, field: usize) -> &CatalogFile {
        &self.files[sample * self.fields.len() + field]
    }

    /// The number of files that are in samples.
    pub fn paired(&self) -> usize {
        self.samples * self.fields.len()
    }

    pub fn path(&self, file: &CatalogFile) -> &str {
        &self.paths[file.path_at..][..file.path_length.into()]
    }

    pub fn key(&self, file: &CatalogFile) -> &str {
        &self.path(file)[file.key[0].into()..file.key[1].into()]
    }

    pub fn unpaired(&self) -> impl Iterator<Item = &str> {
        let others = self.files[self.paired()..].iter();
        others.filter(|file| file.field.is_some()).map(|file| self.path(file))
    }
}

/// Gives the class that a folder stands for. A class folder directly follows the part of the first field's
/// pattern that precedes the key.
fn class_named_by(root: &Path, folder: &Path, patterns: &[Pattern]) -> Option<String> {
    let path = folder.strip_prefix(root).ok()?.to_str()?.replace(std::path::MAIN_SEPARATOR, "/");
    let name = path.strip_prefix(patterns.first().map_or("", |pattern| pattern.before))?;
    (!name.is_empty() && !name.starts_with('.') && !name.contains('/')).then(|| name.into())
}

fn walk_error(error: walkdir::Error) -> Error {
    let Some(link) = error.path().filter(|path| path.is_symlink() && !path.exists()) else {
        return Error::from_io(error.into());
    };
    Error::new(ErrorKind::Io, "it is a link to nothing; fix or remove it")
        .within(link.display())
        .caused_by(std::io::Error::from(error))
}

/// Finds a file's field, and where its key lies in `path`.
fn field_of(full: &Path, path: &str, patterns: &[Pattern]) -> Option<(usize, Range<usize>)> {
    if patterns.is_empty() {
        return is_image(DEFAULT_FIELD, full)
            .then(|| (0, 0..fields::split_extension(path).0.len()));
    }
    let matches = patterns
        .iter()
        .enumerate()
        .filter_map(|(field, pattern)| Some((field, pattern.key_in(path)?)));
    matches.max_by_key(|&(field, _)| patterns[field].length())
}
