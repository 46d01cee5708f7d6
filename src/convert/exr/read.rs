//! Reads an OpenEXR file whole, with its attributes.

use super::channels::{bands_of, common_element, convert, element_of};
use super::{error, is_layout};
use crate::convert::input::Input;
use crate::convert::inventory::Inventory;
use crate::convert::samples::value_of;
use crate::error::{Error, Result};
use crate::image::{ExrAttribute, Raster, RasterSpec};
use crate::limits::Limits;
use crate::memory::{check_available, zeroed_bytes};
use exr::block::UncompressedBlock;
use exr::compression::Compression;
use exr::math::Vec2;
use exr::meta::attribute::LevelMode;
use exr::meta::header::Header;
use exr::meta::{BlockDescription, MetaData, mip_map_levels};
use std::collections::HashSet;

fn not_supported(what: &str, advice: &str) -> Error {
    Error::unsupported(format!("OpenEXR files with {what} are not supported; {advice}"))
}

fn unknown_compression(name: &str) -> Error {
    not_supported(&format!("{name} compression"), "`exrmetrics IN -z zip -o OUT` gives one that is")
}

/// Names a compression that is newer than the crate, which takes such a header for a damaged one.
fn newer_compression(input: &Input) -> Option<&'static str> {
    const ATTRIBUTE: &[u8] = b"compression\0compression\0\x01\0\0\0";
    let head = input.up_to(0, 1 << 20).ok()?;
    head.windows(ATTRIBUTE.len() + 1).find_map(|bytes| match bytes.strip_prefix(ATTRIBUTE)? {
        [12] => Some("LJ2K"),
        [13] => Some("Zstandard"),
        [14..=255] => Some("an unknown"),
        _ => None,
    })
}

/// Gives the raster that one part would make, apart from its element.
fn shape_of(header: &Header) -> Result<RasterSpec> {
    let channels = &header.channels.list;
    if header.deep {
        return Err(not_supported(
            "deep samples",
            "`oiiotool IN --flatten -o OUT` makes a flat image of one",
        ));
    }
    if channels.iter().any(|channel| channel.sampling != Vec2(1, 1)) {
        let advice = "`oiiotool IN -o OUT` turns luminance and chroma into RGB";
        return Err(not_supported("subsampled channels", advice));
    }
    if matches!(header.compression, Compression::HTJ2K32 | Compression::HTJ2K256) {
        return Err(unknown_compression("HTJ2K"));
    }
    let sides = |Vec2(width, height): Vec2<usize>| {
        [width, height].map(|side| side.try_into().unwrap_or(u32::MAX))
    };
    let [width, height] = sides(header.layer_size);
    let mut spec = RasterSpec::new(width, height, channels.len() as u32, crate::Element::F16);
    spec.check()?;
    if let BlockDescription::Tiles(tiles) = header.blocks {
        match tiles.level_mode {
            LevelMode::Singular => {}
            // A rip map has the levels of a mip map among its own.
            LevelMode::MipMap | LevelMode::RipMap => {
                let levels = mip_map_levels(tiles.rounding_mode, header.layer_size).skip(1);
                spec.overviews = levels.map(|(_, size)| sides(size).into()).collect();
            }
        }
    }
    Ok(spec)
}

fn spec_of(headers: &[Header], inventory: &Inventory) -> Result<RasterSpec> {
    let shapes = headers.iter().map(shape_of).collect::<Result<Vec<_>>>()?;
    let types =
        headers.iter().flat_map(|header| &header.channels.list).map(|channel| channel.sample_type);
    let element =
        common_element(types).ok_or_else(|| Error::corrupt("the OpenEXR file has no channel"))?;
    if shapes.iter().any(|shape| *shape != shapes[0]) {
        let advice = "`exrmultipart -separate -i IN -o OUT` writes each part to a file of its own";
        return Err(not_supported(
            "several parts of different sizes or numbers of channels",
            advice,
        ));
    }
    let mut spec = RasterSpec {
        pages: headers.len() as u32,
        element,
        depth: element.bits() as u8,
        ..shapes[0].clone()
    };
    for (page, header) in (0..).zip(headers) {
        let keeps_all = |channel: &exr::meta::attribute::ChannelDescription| {
            header.compression.is_lossless_for(channel.sample_type)
        };
        if !header.channels.list.iter().all(keeps_all) {
            inventory.is_lossy.set(true);
        }
        if matches!(header.blocks, BlockDescription::Tiles(tiles) if tiles.level_mode == LevelMode::RipMap)
        {
            inventory.leave_out(
                "the levels of its rip map that are scaled in one direction more than the other",
            );
        }
        for (name, value) in header.all_named_attributes().filter(|(name, _)| !is_layout(name)) {
            let mut bytes = Vec::new();
            value.write(&mut bytes).map_err(error)?;
            spec.metadata
                .exr_attributes
                .push(ExrAttribute { page, ..ExrAttribute::new(name, value.kind_name(), bytes) });
        }
    }
    // The crate keeps some attributes in a hash map.
    spec.metadata
        .exr_attributes
        .sort_by(|one, other| (one.page, &one.name).cmp(&(other.page, &other.name)));
    Ok(spec)
}

pub(in crate::convert) fn read(
    input: &Input,
    inventory: &Inventory,
    limits: &Limits,
) -> Result<Raster> {
    // Only a pedantic reading tells that an attribute was skipped.
    let meta = MetaData::read_from_buffered(input.at(0), true).or_else(|_| {
        inventory.leave_out("attributes that are malformed");
        MetaData::read_from_buffered(input.at(0), false)
    });
    let meta = meta.map_err(|cause| {
        newer_compression(input).map_or_else(|| error(cause), unknown_compression)
    })?;
    let spec = spec_of(&meta.headers, inventory)?;
    limits.check_raster(&spec)?;
    if meta.headers.iter().map(|header| header.chunk_count as u64).sum::<u64>() > input.length / 8 {
        return Err(Error::corrupt("the OpenEXR file is truncated"));
    }
    let mut samples = zeroed_bytes(spec.decoded_bytes() as usize)?;
    let bands: Vec<_> = meta.headers.iter().map(|header| bands_of(&header.channels.list)).collect();

    let (mut file, mut seen) = (input.at(0), HashSet::new());
    let reader = exr::block::read(&mut file, false).map_err(error)?;
    for chunk in reader.filter_chunks(false, |_, _, _| true).map_err(error)? {
        let chunk = chunk.map_err(error)?;
        let header = &meta.headers[chunk.layer_index];
        check_available(header.max_block_byte_size().min(samples.len()).saturating_mul(4))?;
        let block = UncompressedBlock::decompress_chunk(chunk, &meta, false).map_err(error)?;
        if !seen.insert(block.index) {
            return Err(Error::corrupt("damaged OpenEXR file: it lists a block twice"));
        }
        place(&block, header, &bands[block.index.layer], &spec, &mut samples);
    }
    // The blocks were read in the order of their places.
    inventory.claim_at(0, file.position);
    Raster::new(spec, samples)
}

/// Copies a block to the levels that it belongs to. Those of a rip map may belong to none.
fn place(
    block: &UncompressedBlock,
    header: &Header,
    bands: &[usize],
    spec: &RasterSpec,
    samples: &mut [u8],
) {
    let Vec2(across, down) = block.index.level;
    let level = across.max(down);
    // Once a side is one pixel long, a rip map has no further levels in that direction.
    let (width, height) = spec.size_of(level as u32);
    let is_last = |side_level: usize, side: fn((u32, u32)) -> u32| {
        side_level == level || side(spec.size_of(side_level as u32)) == 1
    };
    if !is_last(across, |size| size.0) || !is_last(down, |size| size.1) {
        return;
    }
    let (size, pixel_bytes) = (spec.element.bytes(), spec.bytes_per_pixel());
    let page_bytes = width as usize * height as usize * pixel_bytes;
    let page = &mut samples[spec.bytes_in(level) as usize + block.index.layer * page_bytes..]
        [..page_bytes];
    for line in block.lines(&header.channels) {
        let (Vec2(x, y), channel) = (line.location.position, line.location.channel);
        let from = element_of(header.channels.list[channel].sample_type);
        let pixels = page[(y * width as usize + x) * pixel_bytes..].chunks_mut(pixel_bytes);
        for (pixel, sample) in pixels.zip(line.value.chunks(from.bytes())) {
            let bits = convert(value_of(sample), from, spec.element);
            pixel[bands[channel] * size..][..size].copy_from_slice(&bits.to_le_bytes()[..size]);
        }
    }
}
