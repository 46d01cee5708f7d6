//! Finding inputs, naming their outputs, and writing those whole or not at all.

use crate::args::Paths;
use crate::tensors::is_compressed;
use anyhow::{Context, Result, anyhow, bail};
use l3_codec::convert::Format;
use l3_codec::dataset::is_packed;
use l3_codec::files::{
    Outputs, UNFINISHED, head, holds_tensors, is_apple_double, is_named, is_other_image,
    resolve_name,
};
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

/// What a search of a folder picks up. A file named on the command line is always taken.
#[derive(Clone, Copy)]
pub enum Wanted {
    L3,
    /// What `encode` converts: other formats, and `LLL.` files.
    OtherImages,
    /// L3 images, archives, coded arrays and folders of shards.
    Coded,
    /// Any image, and files of tensors, compressed or not.
    Measurable,
}

impl Wanted {
    /// Goes by content and by name, so that neither a wrong extension nor damage hides a file.
    fn matches(self, path: &Path) -> bool {
        let head = head(path);
        let holds_other = is_other_image(&head);
        let is_named_other =
            Format::from_path(path).is_some() || image::ImageFormat::from_path(path).is_ok();
        let holds_l3 = l3_codec::is_l3(&head);
        let is_named_l3 = is_named(path, "l3");
        let is_unfinished = path.extension().is_some_and(|extension| extension == UNFINISHED);
        let is_other = !holds_l3 && (holds_other || is_named_other);
        !is_unfinished
            && !is_apple_double(&head)
            && match self {
                Self::L3 => holds_l3 || is_named_l3,
                Self::OtherImages => is_other || head.starts_with(b"LLL."),
                Self::Coded => holds_l3 || is_named_l3 || is_compressed(path),
                Self::Measurable => holds_l3 || is_named_l3 || is_other || is_tensors(path),
            }
    }
}

pub fn is_tensors(path: &Path) -> bool {
    is_compressed(path) || holds_tensors(&head(path))
}

pub struct Input {
    pub path: PathBuf,
    /// Its path under the folder that was searched, or else its name.
    relative: PathBuf,
}

#[derive(Default)]
pub struct Found {
    /// With the places that could not be searched as errors.
    pub inputs: Vec<Result<Input>>,
    /// Folders of shards.
    pub packed: Vec<PathBuf>,
    /// Other files in folders, which were not wanted.
    pub passed_over: usize,
}

pub fn find(paths: &[PathBuf], wanted: Wanted) -> Found {
    let mut found = Found::default();
    for root in paths {
        if !root.is_dir() {
            let relative = root.file_name().unwrap_or_default().into();
            found.inputs.push(Ok(Input { path: root.clone(), relative }));
            continue;
        }
        let before = (found.inputs.len(), found.packed.len());
        for entry in walkdir::WalkDir::new(root).follow_links(true).sort_by_file_name() {
            match entry {
                Err(error) => found.inputs.push(Err(anyhow!("{error}"))),
                Ok(entry) if entry.file_type().is_dir() => {
                    let is_workshop = is_named(entry.path(), UNFINISHED);
                    if matches!(wanted, Wanted::Coded) && !is_workshop && is_packed(entry.path()) {
                        found.packed.push(entry.into_path());
                    }
                }
                Ok(entry) if entry.file_type().is_file() && wanted.matches(entry.path()) => {
                    let relative = entry.path().strip_prefix(root).expect("under the root").into();
                    found.inputs.push(Ok(Input { path: entry.into_path(), relative }));
                }
                Ok(entry) => {
                    let is_beside_shards =
                        found.packed.last().is_some_and(|folder| entry.path().starts_with(folder));
                    found.passed_over += usize::from(!is_beside_shards);
                }
            }
        }
        if (found.inputs.len(), found.packed.len()) == before {
            let what = if let Wanted::L3 | Wanted::Coded = wanted { "L3 files" } else { "images" };
            found.inputs.push(Err(anyhow!("{}: the folder has no {what}", root.display())));
        }
    }
    let mut seen = HashSet::new();
    found
        .inputs
        .retain(|input| input.as_ref().map_or(true, |input| seen.insert(input.path.clone())));
    found
}

/// An input and its output.
pub struct Conversion {
    pub input: PathBuf,
    pub output: PathBuf,
}

impl Paths {
    /// OUT, if it names a file and not a folder.
    pub fn output_file(&self) -> Option<&Path> {
        let output = self.output.as_deref()?;
        if output.as_os_str() == "-" {
            crate::args::wrong_usage("an image is written to a file, and not to standard output");
        }
        let is_single = matches!(&self.inputs[..], [input] if !input.is_dir());
        (is_single && !names_folder(output)).then_some(output)
    }

    /// Gives each input its output. Inputs that would share one, or replace an input, are errors.
    pub fn pair(
        &self,
        inputs: Vec<Result<Input>>,
        extension: &str,
        outputs: &Outputs,
    ) -> Vec<Result<Conversion>> {
        let output_file = self.output_file();
        let pair = |Input { path, relative }| {
            let output = match (output_file, &self.output) {
                (Some(file), _) => file.into(),
                (None, Some(folder)) => folder.join(relative).with_extension(extension),
                (None, None) => path.with_extension(extension),
            };
            Conversion { input: path, output }
        };
        let pairs: Vec<_> = inputs.into_iter().map(|input| input.map(pair)).collect();

        let mut claims = HashMap::<PathBuf, usize>::new();
        let resolved = |path: &Path| resolve_name(path).unwrap_or_else(|_| path.into());
        for pair in pairs.iter().flatten() {
            outputs.protect(&pair.input);
            *claims.entry(resolved(&pair.output)).or_default() += 1;
        }
        let check = |pair: Conversion| {
            let (input, output) = (pair.input.display(), pair.output.display());
            if claims[&resolved(&pair.output)] > 1 {
                bail!("{input}: another input would also be written to {output}");
            }
            Ok(pair)
        };
        pairs.into_iter().map(|pair| pair.and_then(check)).collect()
    }
}

pub fn names_folder(path: &Path) -> bool {
    path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator)
}

/// Gives an output its input's permissions, so that what is made of a private file is private.
pub fn copy_permissions(input: &Path, output: &File) {
    let Some(source) = input.metadata().ok().filter(|source| source.is_file()) else { return };
    let permissions = source.permissions();
    // The output has another owner, so setuid and setgid would grant other rights than the input's do.
    #[cfg(unix)]
    let permissions = {
        use std::os::unix::fs::PermissionsExt;
        PermissionsExt::from_mode(permissions.mode() & 0o777)
    };
    // Some file systems keep no permissions.
    output.set_permissions(permissions).ok();
}

/// `input` is the file that the bytes were made from, if there is one.
pub fn write(outputs: &Outputs, input: Option<&Path>, path: &Path, bytes: &[u8]) -> Result<()> {
    let fill = |file: &mut File| {
        input.into_iter().for_each(|input| copy_permissions(input, file));
        file.write_all(bytes)
    };
    outputs.write(path, fill).with_context(|| format!("cannot write {}", path.display()))
}

/// Opens an input, which may be a pipe but not an endless device.
pub fn open(path: &Path) -> Result<File> {
    let kind = path.metadata()?.file_type();
    #[cfg(unix)]
    if std::os::unix::fs::FileTypeExt::is_char_device(&kind) {
        bail!("not a regular file");
    }
    if kind.is_dir() {
        bail!("a folder, not a file");
    }
    Ok(File::open(path)?)
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    Ok(l3_codec::files::read(open(path)?)?)
}
