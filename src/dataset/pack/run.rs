//! Packs a folder into shards.

use super::options::PackOptions;
use super::plan::PackPlan;
use super::progress::{Event, Progress, Report};
use super::staging::{self, StagingFolder};
use crate::container::Header;
use crate::dataset::pairing::catalog::Catalog;
use crate::dataset::storage::ranged::io_error_at;
use crate::error::{Error, Result};
use crate::files;
use crate::image::PixelType;
use crate::mode::Mode;
use std::ops::ControlFlow;
use std::path::Path;

/// Packs every file under `source` into tar shards in `output`, and writes their index last.
///
/// A lossless image in a sample becomes an L3 file, provided that [`unpack`](crate::dataset::unpack) can give
/// back all that it holds. Each is verified by decoding it. Every other file is kept as it is, and so is a
/// damaged image. If the process is killed, the same call continues from the shards that were finished.
pub fn pack(
    source: impl AsRef<Path>,
    output: impl AsRef<Path>,
    options: &PackOptions,
    mut listener: impl FnMut(Event) -> ControlFlow<()>,
) -> Result<Report> {
    let (source, output) = (source.as_ref(), output.as_ref());
    if !Mode::IN_CONTAINER.contains(&options.encode.mode) {
        return Err(Error::invalid(format!("shards cannot hold the mode {}", options.encode.mode)));
    }
    if options.encode.overviews.is_some() {
        return Err(Error::invalid(
            "`pack` adds no overviews, since `unpack` gives back each file as it was",
        ));
    }
    let (part, parts) = options.part;
    if parts == 0 || part > parts {
        return Err(Error::invalid(format!("there is no part {part} of {parts}")));
    }
    // This refuses bad options now, and not once for every image.
    Header::new(&options.encode, 1, 1, PixelType::RGB8)?;
    let resolve = |path: &Path| files::resolve(path).map_err(io_error_at(path.display()));
    let resolved_output = resolve(output)?;
    if resolved_output == resolve(source)? {
        return Err(
            Error::invalid("the shards need a folder of their own").within(output.display())
        );
    }
    // A path through a folder that does not exist yet, such as `new/../out`, works only once it is resolved.
    let output = if output.is_dir() { output } else { &resolved_output };
    // The output may lie within the source. Only what `pack` itself puts there is left out of the dataset.
    let is_output =
        |folder: &Path| folder.canonicalize().is_ok_and(|folder| folder == resolved_output);
    let is_excluded =
        |path: &Path| staging::is_written_by_pack(path) && is_output(files::folder_of(path));
    let mut catalog = Catalog::scan(source, &options.fields, &is_excluded, &is_output)?;
    let unpaired: Vec<_> = catalog.unpaired().map(String::from).collect();
    let left_out =
        if options.only_samples { catalog.files.drain(catalog.paired()..).count() } else { 0 };
    let plan = PackPlan { source: source.into(), catalog, options: options.clone() };
    let (catalog, own_files) = (&plan.catalog, plan.own_files());
    let file_bytes = own_files.iter().map(|&number| catalog.files[number].bytes).sum();
    let mut progress = Progress::new(&mut listener, file_bytes);
    // Of several parts, only one reports what concerns the whole dataset.
    if options.owns(0) {
        for path in &unpaired {
            progress.emit(Event::Unpaired(path))?;
        }
        for warning in catalog.warnings() {
            progress.emit(Event::Note(&format!("{}: {warning}", source.display())))?;
        }
        progress.report.left_out = left_out;
    }
    progress.report.samples =
        own_files.partition_point(|&number| number < catalog.paired()) / catalog.fields.len();
    progress.report.files = own_files.len();

    let staging = StagingFolder::open(output, options.part)?;
    let packed = staging.pack(plan, &mut progress);
    staging.close(packed.is_ok());
    packed.map(|()| Report { file_bytes, ..progress.report })
}
