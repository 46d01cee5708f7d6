//! Refuses options that cannot work, before any sample is read. Each message starts with the option at fault.

use super::field::Pages;
use super::geometry::Geometry;
use super::options::{Fit, LoaderOptions, Resize};
use crate::error::{Error, Result};
use crate::image::MAX_SIDE;

const LARGEST_DOWNSCALE: u32 = 256;

/// Fails with the first cause whose condition holds.
fn refuse_any<const N: usize>(faults: [(bool, &str); N]) -> Result<()> {
    faults.iter().find(|(holds, _)| *holds).map_or(Ok(()), |(_, cause)| Err(Error::invalid(cause)))
}

/// Checks the options, and gives what follows from them for all fields.
pub(super) fn validate(options: &LoaderOptions) -> Result<Geometry> {
    let LoaderOptions { batch_size, rank, world_size, prefetch, ref images, ref bytes, .. } =
        *options;
    let names: Vec<_> = images.iter().map(|(name, _)| name).chain(bytes).collect();
    refuse_any([
        (batch_size == 0, "the batch size must be at least 1"),
        (rank >= world_size, &format!("rank {rank} is not below the world size {world_size}")),
        (!(1..=64).contains(&prefetch), &format!("prefetch is {prefetch}, and must be 1 to 64")),
        (options.threads > 1024, "there can be at most 1024 threads"),
        (names.is_empty(), "the loader is given no field"),
        ((1..names.len()).any(|at| names[..at].contains(&names[at])), "a field is given twice"),
    ])?;
    let geometry = check_fields(options)?;
    check_regions(options, geometry)?;
    Ok(geometry)
}

fn check_fields(options: &LoaderOptions) -> Result<Geometry> {
    let full = options.images.iter().find(|(_, field)| field.downscale == 1);
    let crop = full.filter(|_| options.fit != Fit::Largest).map(|(_, field)| field.layout.size());
    refuse_any([(
        crop.is_some_and(|(width, height)| width.min(height) == 0),
        "crop needs sides of at least 1 pixel",
    )])?;
    let mut cell = 1;
    for (name, field) in &options.images {
        let (factor, size) = (field.downscale, field.layout.size());
        let common = (1..=LARGEST_DOWNSCALE)
            .find(|side| side.is_multiple_of(cell) && side.is_multiple_of(factor));
        let Some(common) = common else {
            return Err(Error::invalid(format!(
                "downscale is {factor} for {name}; the factors of all fields must divide one number of 1 to {LARGEST_DOWNSCALE}"
            )));
        };
        cell = common;
        let (width, height) = crop.unwrap_or((factor, factor));
        refuse_any([
            (
                full.is_none(),
                "downscale compares a field with the others, so one image field must be without it",
            ),
            (
                !width.is_multiple_of(factor) || !height.is_multiple_of(factor),
                &format!(
                    "downscale is {factor} for {name}, which does not divide the crop of {width}x{height}"
                ),
            ),
            (
                crop.is_some() && size != (width / factor, height / factor),
                "the layouts share one crop, so they need the same size, divided by their downscale",
            ),
            (field.pages == Pages::Listed(Vec::new()), &format!("{name}: `pages` names no page")),
        ])?;
        let size = if crop.is_some() { size } else { (1, 1) };
        field.layout.packed(size).shape().map_err(|error| error.within(name))?;
    }
    Ok(Geometry { cell, crop })
}

fn check_regions(options: &LoaderOptions, Geometry { cell, crop }: Geometry) -> Result<()> {
    let is_range = |[least, most]: [f64; 2]| 0.0 < least && least <= most && most.is_finite();
    let (scale, resized_crop, placement) =
        (options.scale.is_some(), options.resized_crop.is_some(), options.placer.is_some());
    let [area, ratio] = options.resized_crop.unwrap_or([[1.0; 2]; 2]);
    let resized = options.resize.map(|resize| match resize {
        Resize::ShorterSide(side) => [side; 2],
        Resize::Exact(width, height) => [width, height],
    });
    let sides = || resized.into_iter().flatten();
    let slot = crop.map(<[u32; 2]>::from).or(resized);
    let is_cropped = options.fit != Fit::Largest;
    refuse_any([
        (
            !options.scale.is_none_or(is_range),
            "scale needs two factors above 0, with the smaller one first",
        ),
        (scale && !is_cropped, "scale needs a crop size"),
        (
            !is_range(area) || area[1] > 1.0,
            "resized_crop needs as its scale two shares of the area, above 0 and up to 1, with the smaller one first",
        ),
        (!is_range(ratio), "resized_crop needs two ratios above 0, with the smaller one first"),
        (resized_crop && !is_cropped, "resized_crop needs a crop size"),
        (
            resized_crop && scale,
            "resized_crop and scale both choose the region's size, so give only one",
        ),
        (
            resized_crop && resized.is_some(),
            "resized_crop resizes to the crop, so it cannot go with resize",
        ),
        (
            placement && (scale || resized_crop),
            "placement chooses the region, so it cannot go with scale or resized_crop",
        ),
        (
            placement && options.fit == Fit::RandomCrop && resized.is_none(),
            "placement chooses the region, so it cannot go with random_crop",
        ),
        (
            sides().any(|side| !(1..=MAX_SIDE).contains(&side)),
            &format!("resize needs sides of 1 to {MAX_SIDE} pixels"),
        ),
        (
            sides().any(|side| !side.is_multiple_of(cell)),
            &format!("resize needs multiples of {cell}, because of a field's downscale"),
        ),
        (
            options.rot90 && slot.is_some_and(|[width, height]| width != height),
            "rot90 swaps width and height, so a crop or an exact resize must be square",
        ),
        (
            !options.same_size && cell == 1 && (is_cropped || placement),
            "images that share a crop need `same_size`; if their sizes differ by a factor, give the smaller field a downscale",
        ),
    ])
}
