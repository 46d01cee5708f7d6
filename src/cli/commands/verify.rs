//! `verify`.

use super::shards;
use crate::cli::args;
use crate::cli::decoding::{lll_note, open_archive, open_base, open_decoder};
use crate::cli::inputs::{self, Found, InputFile, Search};
use crate::cli::runner::{self, FileReport};
use anyhow::{Context, Result, ensure};
use l3_codec::archive::Base;
use l3_codec::{Decoder, Limits, Reader};
use std::path::Path;
use std::process::ExitCode;

pub fn run(args: &args::VerifyArgs, limits: Limits) -> Result<ExitCode> {
    let Found { files, shard_folders, passed_over } = inputs::find(&args.paths, Search::Coded);
    let mut shards_are_valid = true;
    for folder in &shard_folders {
        shards_are_valid &= shards::verify(folder, limits);
    }
    let (decoder, remark) = open_decoder(args.backend, &files)?;
    let decoder = decoder.with_limits(limits);
    let base = open_base(&args.base, &limits)?;
    let totals = runner::run(files, |InputFile { path, .. }| {
        verify_file(&path, &decoder, base.as_ref(), &limits)
            .with_context(|| path.display().to_string())
    })?;
    let status = totals.report("verified", &format!(" on {decoder}{remark}"), passed_over)?;
    Ok(if shards_are_valid { status } else { ExitCode::FAILURE })
}

fn verify_file(
    path: &Path,
    decoder: &Decoder,
    base: Option<&Base>,
    limits: &Limits,
) -> Result<FileReport> {
    let mut report = FileReport::default();
    if inputs::is_compressed(path) {
        let note = verify_compressed(path, decoder, base)?;
        report.notes.extend(note.map(|note| format!("{}: note: {note}", path.display())));
        return Ok(report);
    }
    let file = inputs::open_image(path)?;
    let start = inputs::start_of(&file)?;
    let is_tar = !l3_codec::is_l3(&start) && start.get(257..262) == Some(b"ustar");
    ensure!(!is_tar, "it is a tar file; to verify shards, name their folder");
    let verified = match file.held() {
        Some(bytes) => decoder.verify(bytes),
        None => Reader::open_within(&file, limits).and_then(|reader| decoder.verify(reader)),
    };
    inputs::unless_changed(&file, verified.map_err(Into::into))?;
    if let Some(note) = lll_note(&start) {
        report.notes.push(format!("{}: note: {note}", path.display()));
    }
    Ok(report)
}

/// Verifies an archive or a coded array. Gives a note if some of it could not be checked.
fn verify_compressed(
    path: &Path,
    decoder: &Decoder,
    base: Option<&Base>,
) -> Result<Option<String>> {
    if inputs::is_coded_array(path) {
        return Ok(decoder.decode_array(&inputs::read(path)?).map(|_| None)?);
    }
    let mut archive = open_archive(path, decoder, base)?;
    archive.verify()?;
    let unchecked = archive.needed_base().filter(|_| base.is_none());
    Ok(unchecked.map(|_| {
        "it is undamaged, but holds only changes; --base also checks that they fit their base"
            .into()
    }))
}
