//! What the commands that decode share: opening a decoder, an archive and its base.

use super::args::BackendName;
use super::console::warn;
use super::inputs::{self, InputFile};
use anyhow::{Context, Result};
use l3_codec::archive::{Archive, Base};
use l3_codec::magic::FileKind;
use l3_codec::{Backend, Decoder, Limits};
use std::fs::File;
use std::path::{Path, PathBuf};

/// The CPU decodes fewer bytes than this before a GPU driver has started, so `auto` starts none for them.
const BYTES_WORTH_A_GPU: u64 = 64 << 20;

/// Opens a decoder for these inputs. The second value is a remark to print after the name of its device.
pub fn open_decoder(
    backend: BackendName,
    inputs: &[Result<InputFile>],
) -> Result<(Decoder, &'static str)> {
    let paths = || inputs.iter().flatten().map(|input| &input.path);
    let images = paths().filter(|path| !inputs::is_compressed(path));
    let bytes: u64 = images.flat_map(|path| path.metadata()).map(|file| file.len()).sum();
    if backend == BackendName::Auto && bytes < BYTES_WORTH_A_GPU {
        // A large learned block may still start one.
        let remark = if paths().all(|path| inputs::is_compressed(path)) {
            ""
        } else {
            " (too little work to start a GPU for)"
        };
        return Ok((Decoder::for_archives(Backend::Auto)?, remark));
    }
    let first = paths().next().map_or("--backend gpu".into(), |path| path.display().to_string());
    Ok((Decoder::new(backend.into()).context(first)?, ""))
}

/// Opens the values of `--base`, each of which is the base of the one before it.
pub fn open_base(paths: &[PathBuf], limits: &Limits) -> Result<Option<Base>> {
    paths.iter().try_rfold(None, |own_base: Option<Base>, path| {
        let base = Base::open(path, limits)?;
        if let Some(advice) = base.note() {
            warn(&format!("{}: note: {advice}", path.display()));
        }
        Ok(Some(own_base.iter().fold(base, Base::with_base)))
    })
}

pub fn open_archive<'a>(
    path: &Path,
    decoder: &'a Decoder,
    base: Option<&Base>,
) -> Result<Archive<File, &'a Decoder>> {
    Ok(base.into_iter().fold(Archive::open(inputs::open(path)?, decoder)?, Archive::with_base))
}

/// Returns a warning if the file is an `LLL.` file.
pub fn lll_note(file: &[u8]) -> Option<String> {
    let note =
        "an LLL. file has no checksum, and the prototype's encoder can damage one unnoticeably";
    (FileKind::of(file) == Some(FileKind::Lll)).then(|| note.into())
}
