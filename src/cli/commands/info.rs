//! `info`.

use crate::cli::console::{counted, printable, say};
use crate::cli::{args, inputs};
use anyhow::{Context, Result};
use l3_codec::archive::{Archive, Tensor};
use l3_codec::{Backend, Decoder, Limits, Metadata, Mode, ReadAt, Reader, tensor};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::path::Path;
use std::process::ExitCode;

/// What is known of a file, in both forms that can be printed.
struct Description {
    json: Value,
    /// The first line follows the file's name.
    lines: Vec<String>,
}

pub fn run(args: &args::InfoArgs, limits: Limits) -> Result<ExitCode> {
    let (path, name) = (&args.file, args.file.display().to_string());
    let description = if inputs::is_coded_array(path) {
        describe_array(path)
    } else if inputs::is_compressed(path) {
        describe_archive(path, limits)
    } else {
        describe_image(path)
    };
    let Description { mut json, mut lines } = description.context(name.clone())?;
    if args.json {
        json["file"] = name.into();
        say(format_args!("{json:#}"))?;
    } else {
        lines[0].insert_str(0, &format!("{name}: "));
        for line in &lines {
            say(printable(line))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Description {
    /// Adds the sizes, which every kind of file has. Their line is inserted at the index `line`.
    fn with_size(mut self, line: usize, file_bytes: u64, raw_bytes: u64) -> Self {
        self.json["file_bytes"] = file_bytes.into();
        self.json["raw_bytes"] = raw_bytes.into();
        self.json["size"] = ratio(file_bytes, raw_bytes).into();
        self.lines.insert(line, format!("  size      {}", size_in_words(file_bytes, raw_bytes)));
        self
    }
}

fn ratio(coded: u64, raw: u64) -> Option<f64> {
    (raw > 0).then(|| coded as f64 / raw as f64)
}

fn size_in_words(coded: u64, raw: u64) -> String {
    match ratio(coded, raw) {
        Some(size) => format!("{coded} bytes, {size:.3} of {raw} raw"),
        None => format!("{coded} bytes, for none"),
    }
}

fn metadata_names(metadata: &Metadata) -> Vec<String> {
    let fields = [
        ("palette", metadata.palette.is_some()),
        ("palette_alpha", metadata.palette_alpha.is_some()),
        ("transparent_color", metadata.transparent_color.is_some()),
        ("icc_profile", metadata.icc_profile.is_some()),
        ("gamma", metadata.gamma.is_some()),
        ("srgb_intent", metadata.srgb_intent.is_some()),
        ("exif", metadata.exif.is_some()),
        ("max_sample", metadata.max_sample.is_some()),
    ];
    let present = fields.into_iter().filter(|&(_, is_set)| is_set).map(|(name, _)| name.into());
    let chunks = metadata.png_chunks.iter().map(|(name, _)| format!("png:{}", name.escape_ascii()));
    let mut names: Vec<String> = present.chain(chunks).collect();
    names.dedup();
    // Many pages may have the same tag or attribute.
    let tags: BTreeSet<_> = metadata.tiff_tags.iter().map(|tag| tag.number).collect();
    names.extend(tags.iter().map(|number| format!("tiff:{number}")));
    let attributes: BTreeSet<_> = metadata.exr_attributes.iter().map(|found| &found.name).collect();
    names.extend(attributes.iter().map(|name| format!("exr:{}", name.escape_ascii())));
    names
}

fn describe_image(path: &Path) -> Result<Description> {
    let file = inputs::open_image(path)?;
    let info = match file.held() {
        Some(bytes) => l3_codec::info(bytes)?,
        None => Reader::open_within(&file, &Limits::default().max_metadata_bytes(u64::MAX))?.info(),
    };
    let spec = info.spec();
    let metadata = metadata_names(&info.metadata);
    let palette_entries = info.metadata.palette.as_ref().map(Vec::len);
    let band_names = l3_codec::convert::band_names(&info.metadata);
    let json = json!({
        "kind": "image",
        "version": info.version,
        "mode": info.mode.to_string(),
        "width": info.width,
        "height": info.height,
        "channels": info.bands,
        "depth": spec.depth,
        "bands": info.bands,
        "band_names": band_names,
        "dtype": info.element.to_string(),
        "pages": info.pages,
        "overviews": info.overviews,
        "max_sample": info.metadata.max_sample,
        "patch_width": info.patch_width,
        "patch_height": info.patch_height,
        "color_transform": info.color_transform,
        "palette_entries": palette_entries,
        "metadata": metadata,
    });
    let pixels = match (palette_entries, spec.pixel_type()) {
        (Some(entries), _) => format!("{}-bit indices into {entries} colours", spec.depth),
        (None, Some(pixel)) => pixel.to_string(),
        (None, None) => format!("{} of {}", counted(info.bands as usize, "band"), info.element),
    };
    let transform = if info.color_transform { ", colour transform" } else { "" };
    let patch = format!("{}x{}", info.patch_width, info.patch_height);
    let format = match info.mode {
        Mode::Lll => "LLL. image of the L3 prototype, which has no checksum".into(),
        _ => format!("L3 image, format version {}", info.version),
    };
    let mut lines = vec![format, format!("  pixels    {}x{}, {pixels}", info.width, info.height)];
    if let Some(names) = band_names {
        lines.push(format!("  bands     {}", printable(&names.join(", "))));
    }
    if info.pages > 1 {
        lines.push(format!("  pages     {}", info.pages));
    }
    if !info.overviews.is_empty() {
        let sizes: Vec<_> =
            info.overviews.iter().map(|(width, height)| format!("{width}x{height}")).collect();
        lines.push(format!("  overviews {}", sizes.join(", ")));
    }
    lines.push(format!("  mode      {}, {patch} patches{transform}", info.mode));
    let size_line = lines.len();
    if !metadata.is_empty() {
        lines.push(format!("  metadata  {}", metadata.join(", ")));
    }
    Ok(Description { json, lines }.with_size(size_line, file.size()?, info.decoded_bytes()))
}

fn describe_array(path: &Path) -> Result<Description> {
    let file = inputs::read(path)?;
    let info = tensor::info(&file)?;
    let json = json!({
        "kind": "array",
        "version": info.version,
        "dtype": info.dtype.to_string(),
        "elements": info.elements,
    });
    let lines = vec![
        format!("coded L3 array, format version {}", info.version),
        format!("  elements  {} of {}", info.elements, info.dtype),
    ];
    Ok(Description { json, lines }.with_size(2, file.len() as u64, info.decoded_bytes()))
}

fn describe_archive(path: &Path, limits: Limits) -> Result<Description> {
    let archive =
        Archive::open(inputs::open(path)?, Decoder::new(Backend::Cpu)?.with_limits(limits))?;
    let flaw = if archive.is_complete() { "" } else { ", not all of whose tensors were found" };
    let mut lines = vec![
        format!("L3 archive, format version {}", archive.version()),
        format!("  source    {}{flaw}", archive.source()),
    ];
    let learned_bytes = archive.learned_bytes();
    if learned_bytes > 0 {
        lines.push(format!(
            "  learned   {learned_bytes} bytes, of which one core decodes about a million a second"
        ));
    }
    let base = archive.needed_base().map(|(name, hash)| {
        lines.push(format!("  base      {name:?}, with the hash {hash}"));
        json!({ "name": name, "hash": hash })
    });
    let files: Vec<_> = archive
        .members()
        .iter()
        .filter(|member| !member.is_folder)
        .map(|file| &file.path)
        .collect();
    lines.extend(files.iter().map(|path| format!("  file      {path:?}")));
    let mut tensors = Vec::new();
    for tensor in archive.tensors() {
        let Tensor { name, type_name, shape, decoded_bytes, coded_bytes, .. } = tensor;
        let size = size_in_words(*coded_bytes, *decoded_bytes);
        lines.push(format!("  tensor    {name:?}: {type_name} {shape:?}, {size}"));
        lines.extend(
            tensor
                .aliases
                .iter()
                .map(|alias| format!("  tensor    {alias:?}: the same as {name:?}")),
        );
        tensors.push(json!({
            "name": name,
            "aliases": tensor.aliases,
            "type": type_name,
            "shape": shape,
            "fortran_order": tensor.fortran_order,
            "raw_bytes": decoded_bytes,
            "coded_bytes": coded_bytes,
        }));
    }
    let json = json!({
        "kind": "archive",
        "version": archive.version(),
        "source": archive.source().to_string(),
        "complete": archive.is_complete(),
        "learned_bytes": learned_bytes,
        "base": base,
        "files": files,
        "tensors": tensors,
    });
    Ok(Description { json, lines }.with_size(2, path.metadata()?.len(), archive.decoded_bytes()))
}
