//! Writes an OpenEXR file with ZIP compression.

use super::channels::{bands_of, convert, element_of};
use super::{error, is_layout};
use crate::convert::export::WriteSeek;
use crate::convert::samples::{for_each_batch, value_of};
use crate::error::{Error, Result};
use crate::image::{Element, ExrAttribute, Metadata, RasterSpec, RowSource};
use exr::block::writer::ChunksWriter;
use exr::block::{BlockIndex, UncompressedBlock};
use exr::compression::Compression;
use exr::math::{RoundingMode, Vec2};
use exr::meta::attribute::{
    self, AttributeValue, ChannelDescription, ChannelList, IntegerBounds, LevelMode, LineOrder,
    SampleType, Text, TileDescription,
};
use exr::meta::header::Header;
use exr::meta::{BlockDescription, MetaData, mip_map_levels};
use rayon::prelude::*;

/// This is the magic number, version 2, and the flag for long names.
const FILE_START: [u8; 8] = [0x76, 0x2f, 0x31, 1, 2, 4, 0, 0];
const TILE_SIDE: usize = 64;

/// Takes out of `left` what it stores. Tells whether it wrote the overviews, which must be those of a mip map.
pub(in crate::convert) fn write(
    source: &mut dyn RowSource,
    file: &mut dyn WriteSeek,
    left: &mut Metadata,
) -> Result<bool> {
    let spec = source.spec().clone();
    let size = Vec2(spec.width as usize, spec.height as usize);
    let rounding = [RoundingMode::Down, RoundingMode::Up].into_iter().find(|&rounding| {
        let levels = mip_map_levels(rounding, size)
            .map(|(_, Vec2(width, height))| (width as u32, height as u32));
        !spec.overviews.is_empty() && levels.eq(spec.levels())
    });
    let mut attributes = std::mem::take(&mut left.exr_attributes);
    attributes.sort_by_key(|attribute| attribute.page);
    let headers = (0..spec.pages).map(|page| {
        let [start, end] = [page, page + 1]
            .map(|page| attributes.partition_point(|attribute| attribute.page < page));
        header_for(&spec, page, &attributes[start..end], rounding)
    });
    let headers = headers.collect::<Result<_>>()?;

    let levels = if rounding.is_some() { spec.overviews.len() as u32 + 1 } else { 1 };
    // The crate's error type cannot carry one of ours.
    let mut failure = None;
    let written = exr::block::write(file, headers, false, |meta, writer| {
        let mut next_block = vec![0; spec.pages as usize];
        for (level, page) in
            (0..levels).flat_map(|level| (0..spec.pages).map(move |page| (level, page)))
        {
            let next = &mut next_block[page as usize];
            if let Err(error) = write_blocks(source, (level, page), &meta.headers, next, writer) {
                failure = Some(error);
                return Err(exr::error::Error::Aborted);
            }
        }
        Ok(())
    });
    failure.map_or(written.map_err(error), Err)?;
    Ok(rounding.is_some())
}

/// The channels of a raster that carries none, sorted by name as a file has them.
fn default_channels(spec: &RasterSpec) -> ChannelList {
    let names: Vec<String> = match spec.bands {
        1..=4 => {
            ["Y", "AY", "BGR", "ABGR"][spec.bands as usize - 1].chars().map(Into::into).collect()
        }
        bands => {
            (0..bands).map(|band| format!("band{band:00$}", bands.ilog10() as usize + 1)).collect()
        }
    };
    let sample_type = match spec.element {
        Element::F16 => SampleType::F16,
        Element::U32 => SampleType::U32,
        _ => SampleType::F32,
    };
    ChannelList::new(
        names.iter().map(|name| ChannelDescription::new(&name[..], sample_type, false)).collect(),
    )
}

fn header_for(
    spec: &RasterSpec,
    page: u32,
    carried: &[ExrAttribute],
    rounding: Option<RoundingMode>,
) -> Result<Header> {
    let size = Vec2(spec.width as usize, spec.height as usize);
    let window = AttributeValue::IntegerBounds(IntegerBounds::from_dimensions(size));
    // The crate sorts attributes into a header only as it reads one. A later attribute replaces an earlier one.
    let mut file = FILE_START.to_vec();
    let mut defaults = vec![
        ("channels", AttributeValue::ChannelList(default_channels(spec))),
        ("compression", AttributeValue::Compression(Compression::ZIP16)),
        ("dataWindow", window.clone()),
        ("displayWindow", window),
    ];
    defaults.extend(
        (spec.pages > 1)
            .then(|| ("name", AttributeValue::Text(Text::from(&format!("page{page}")[..])))),
    );
    for (name, value) in defaults {
        attribute::write(name.as_bytes(), &value, &mut file).map_err(error)?;
    }
    for ExrAttribute { name, type_name, value, .. } in
        carried.iter().filter(|carried| !is_layout(&carried.name))
    {
        file.extend(
            [name, &[0][..], type_name, &[0], &(value.len() as u32).to_le_bytes(), value].concat(),
        );
    }
    file.push(0);
    let mut header =
        MetaData::read_from_buffered(&file[..], false).map_err(error)?.headers.remove(0);
    if header.channels.list.len() != spec.bands as usize {
        return Err(Error::invalid(format!(
            "the OpenEXR attributes name {} channels, and the raster has {}",
            header.channels.list.len(),
            spec.bands
        )));
    }
    header.layer_size = size;

    let tile_size = carried.iter().find(|carried| carried.name == b"tiles").map(|tiles| {
        let side = |at| {
            tiles
                .value
                .get(at..at + 4)
                .map_or(TILE_SIDE, |side| value_of(side).clamp(1, 1 << 20) as usize)
        };
        Vec2(side(0), side(4))
    });
    let blocks = match (tile_size, rounding) {
        (None, None) => BlockDescription::ScanLines,
        _ => BlockDescription::Tiles(TileDescription {
            tile_size: tile_size.unwrap_or(Vec2(TILE_SIDE, TILE_SIDE)),
            level_mode: if rounding.is_some() { LevelMode::MipMap } else { LevelMode::Singular },
            rounding_mode: rounding.unwrap_or(RoundingMode::Down),
        }),
    };
    Ok(header.with_encoding(Compression::ZIP16, blocks, LineOrder::Increasing))
}

/// Writes the blocks of one page of one level. `next` counts the page's blocks over all levels.
fn write_blocks(
    source: &mut dyn RowSource,
    (level, page): (u32, u32),
    headers: &[Header],
    next: &mut usize,
    writer: &mut impl ChunksWriter,
) -> Result<()> {
    let (header, spec) = (&headers[page as usize], source.spec());
    let (element, pixel_bytes, width) =
        (spec.element, spec.bytes_per_pixel(), spec.size_of(level).0 as usize);
    let (Vec2(block_width, block_height), bands) =
        (header.max_block_pixel_size(), bands_of(&header.channels.list));
    for_each_batch(source, (level, page), block_height as u32, |top, rows| {
        crate::memory::check_available(rows.len().saturating_mul(4))?;
        let mut blocks = Vec::new();
        for (y, rows) in (top as usize..)
            .step_by(block_height)
            .zip(rows.chunks(width * pixel_bytes * block_height))
        {
            blocks.extend((0..width).step_by(block_width).map(|x| (Vec2(x, y), rows)));
        }
        let chunks = blocks.into_par_iter().map(|(pixel_position, rows)| {
            let pixel_size = Vec2(block_width.min(width - pixel_position.0), rows.len() / pixel_bytes / width);
            let mut data = Vec::new();
            for row in rows.chunks(width * pixel_bytes) {
                for (channel, band) in header.channels.list.iter().zip(&bands) {
                    let to = element_of(channel.sample_type);
                    for pixel in row.chunks(pixel_bytes).skip(pixel_position.0).take(pixel_size.0) {
                        let bits = value_of(&pixel[band * element.bytes()..][..element.bytes()]);
                        let stored = convert(bits, element, to);
                        if convert(stored, to, element) != bits {
                            let name = &channel.name;
                            let advice = if level > 0 { "use --level 0, or encode with --overviews=nearest" } else { "use TIFF or .npy" };
                            return Err(Error::unsupported(format!("the channel {name} of {to} cannot hold its samples exactly; {advice}")));
                        }
                        data.extend(&stored.to_le_bytes()[..to.bytes()]);
                    }
                }
            }
            let index = BlockIndex { layer: page as usize, pixel_position, pixel_size, level: Vec2(level as usize, level as usize) };
            UncompressedBlock { index, data }.compress_to_chunk(headers).map_err(error)
        });
        for chunk in chunks.collect::<Result<Vec<_>>>()? {
            writer.write_chunk(*next, chunk).map_err(error)?;
            *next += 1;
        }
        Ok(())
    })
}
