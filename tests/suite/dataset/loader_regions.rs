//! The loader's resizing, flips and turns, against a reference that works out one number at a time.

use crate::dataset::*;
use crate::raster_oracle::{in_strips, random_raster};
use crate::support::*;
use fastrand::Rng;
use l3_codec::dataset::{
    Batch, Dataset, Fields, Fit, ImageField, Interpolation, Loader, LoaderOptions, Placement,
    Resize,
};
use l3_codec::{Channels, Element, EncodeOptions, Layout, PixelType, Raster, RasterSpec};

const PAD: f32 = 77.0;

fn number_at(bytes: &[u8], element: Element, at: usize) -> f64 {
    let bytes = &bytes[at * element.bytes()..];
    match element {
        Element::U8 => bytes[0].into(),
        Element::I8 => (bytes[0] as i8).into(),
        Element::U16 => u16::from_le_bytes([bytes[0], bytes[1]]).into(),
        Element::I16 => i16::from_le_bytes([bytes[0], bytes[1]]).into(),
        Element::F32 => f32::from_le_bytes(*bytes.first_chunk().unwrap()).into(),
        other => panic!("the reference does not know {other}"),
    }
}

/// Gives the image's pixels under pixel `at` of a region that is resized to `count`, each with its weight. There are
/// none in the padding.
fn weights(
    at: u32,
    count: u32,
    (start, length): (i32, u32),
    side: u32,
    blends: bool,
) -> Vec<(usize, f64)> {
    let scale = f64::from(length) / f64::from(count);
    let center = (f64::from(at) + 0.5) * scale;
    let in_image =
        |pixel: u32| u32::try_from(start + pixel as i32).ok().filter(|&pixel| pixel < side);
    // PyTorch finds the nearest pixel in single precision.
    let nearest = ((at as f32 + 0.5) * (length as f32 / count as f32)) as u32;
    let Some(nearest) = in_image(nearest.min(length - 1)) else { return Vec::new() };
    if !blends {
        return vec![(nearest as usize, 1.0)];
    }
    let weight = |pixel: u32| 1.0 - (f64::from(pixel) + 0.5 - center).abs() / scale.max(1.0);
    let under = (0..length).filter_map(|pixel| Some((in_image(pixel)? as usize, weight(pixel))));
    let under: Vec<_> = under.filter(|&(_, weight)| weight > 0.0).collect();
    let total: f64 = under.iter().map(|(_, weight)| weight).sum();
    under.into_iter().map(|(pixel, weight)| (pixel, weight / total)).collect()
}

/// Gives what one band of an interleaved slot of this size should hold at a place.
fn expected(
    raster: &Raster,
    at: &Placement,
    size: (u32, u32),
    blends: bool,
    place: [u32; 3],
) -> f64 {
    let ([mut x, mut y, band], (mut width, mut height), spec) = (place, size, raster.spec());
    for _ in 0..at.turns {
        (x, y, width, height) = (height - 1 - y, x, height, width);
    }
    let x = if at.flip { width - 1 - x } else { x };
    let y = if at.vflip { height - 1 - y } else { y };
    let columns = weights(x, width, (at.x, at.width), spec.width, blends);
    let rows = weights(y, height, (at.y, at.height), spec.height, blends);
    let sample = |x, y| {
        let pixel = y * spec.width as usize + x;
        number_at(raster.samples(), spec.element, pixel * spec.bands as usize + band as usize)
    };
    let terms = rows.iter().flat_map(|&(y, down)| {
        columns.iter().map(move |&(x, across)| down * across * sample(x, y))
    });
    terms.reduce(|sum, term| sum + term).unwrap_or(PAD.into())
}

/// Checks one field of a batch. Blended numbers may be off by 1, and by the weights' precision.
fn assert_shows(
    batch: &Batch<Vec<u8>>,
    field: &str,
    blends: bool,
    source: impl Fn(usize, &Placement) -> (Raster, Placement),
) {
    let (images, mut at) = (&batch.images[field], 0);
    let (size, element) = (images.layout.size(), images.layout.element());
    for (&sample, placement) in batch.samples.iter().zip(&batch.placements) {
        let (raster, placement) = source(sample, placement);
        let tolerance = if blends { 1.0 + raster.spec().element.bytes() as f64 / 2.0 } else { 0.0 };
        for pixel in 0..size.0 * size.1 {
            for band in 0..raster.spec().bands {
                let place = [pixel % size.0, pixel / size.0, band];
                let (found, wanted) = (
                    number_at(&images.data, element, at),
                    expected(&raster, &placement, size, blends, place),
                );
                assert!(
                    (found - wanted).abs() <= tolerance,
                    "{field} {placement:?} {place:?}: {found}, not {wanted}"
                );
                at += 1;
            }
        }
    }
}

fn stored(size: (u32, u32), bands: u16, element: Element) -> Layout {
    Layout::new(size.0, size.1, Channels::Bands(bands), element).pad(&[PAD])
}

/// Adds a random way of choosing regions that fill a square crop.
pub fn random_recipe(random: &mut Rng, options: LoaderOptions) -> LoaderOptions {
    let options = options.flip(true).vflip(true).rot90(true).seed(random.u64(..));
    match random.u32(..4) {
        0 => options.fit(Fit::RandomCrop),
        1 => options.fit(Fit::RandomCrop).scale(0.2, 3.0),
        2 => options.resized_crop([0.05, 1.0], [0.5, 2.0]),
        _ => options.placement(|sample| {
            let mut random = Rng::with_seed(sample.seed);
            let [x, y] = [sample.width, sample.height].map(|side| random.i32(-30..side as i32 + 5));
            Ok(Placement::new(x, y, random.u32(1..120), random.u32(1..120)))
        }),
    }
}

/// Writes rasters of one kind to a folder. The last is large enough to be read in ranges, unless it compresses well.
pub fn folder_of_rasters(random: &mut Rng, bands: u32, element: Element) -> (Tree, Vec<Raster>) {
    let (tree, mut rasters) = (Tree::new(), Vec::new());
    let large = (200_000 / (bands * element.bytes() as u32)).isqrt();
    for (number, (width, height)) in
        [(1, 9), (random.u32(1..90), random.u32(1..90)), (large, large)].into_iter().enumerate()
    {
        let spec = RasterSpec::new(width, height, bands, element);
        let raster = rasters.push_mut(random_raster(random, spec));
        tree.write(&format!("in/{number}.l3"), &in_strips(raster, &random_options(random)));
    }
    (tree, rasters)
}

#[test]
fn each_slot_shows_the_region_that_its_placement_names() {
    let mut random = Rng::with_seed(300);
    for element in [Element::U8, Element::I8, Element::U16, Element::I16].repeat(8) {
        let (bands, side, blends) = (random.u16(1..7), random.u32(1..50), random.bool());
        let (tree, rasters) = folder_of_rasters(&mut random, bands.into(), element);
        let layout =
            stored((side, side), bands, if random.bool() { element } else { Element::F32 });
        let how = if blends { Interpolation::Bilinear } else { Interpolation::Nearest };
        let options =
            LoaderOptions::new(3).image_field("image", ImageField::new(layout).interpolation(how));
        let mut loader = Loader::new(
            Dataset::open(tree.path("in")).unwrap(),
            random_recipe(&mut random, options),
        )
        .unwrap();
        assert_shows(&loader.next().unwrap().unwrap(), "image", blends, |sample, at| {
            (rasters[sample].clone(), *at)
        });
    }
}

#[test]
fn colours_are_blended_and_labels_are_not() {
    let tree = Tree::of_streets(9);
    let options = LoaderOptions::new(4)
        .image("image", Layout::new(48, 40, Channels::Rgb, Element::U8).pad(&[PAD]))
        .image("mask", stored((48, 40), 1, Element::U8));
    for options in [options.clone().scale(0.5, 2.0), options.resize(Resize::Exact(48, 40))] {
        for batch in Loader::new(tree.pack(), options).unwrap().map(Result::unwrap) {
            for (field, name) in ["image", "mask"].into_iter().enumerate() {
                assert_shows(&batch, name, field == 0, |sample, at| {
                    (street(sample)[field].clone().into(), *at)
                });
            }
        }
    }
}

#[test]
fn a_downscaled_field_shows_the_same_region_however_it_is_stored() {
    let (mut random, tree) = (Rng::with_seed(301), Tree::new());
    let [large, small] = [(101, 83), (33, 28)]
        .map(|(width, height)| random_image(&mut random, width, height, PixelType::RGB8));
    for (name, image) in [("large", &large), ("small", &small), ("shrunk", &large)] {
        tree.write(
            &format!("in/{name}/a.l3"),
            &l3_codec::encode(image, &Default::default()).unwrap(),
        );
    }
    let fields = Fields::default()
        .field("large", "large/*.l3")
        .field("small", "small/*.l3")
        .field("shrunk", "shrunk/*.l3");
    let dataset = Dataset::from_folder(tree.path("in"), &fields).unwrap();
    let third = ImageField::new(stored((8, 8), 3, Element::U8)).downscale(3);
    let options = LoaderOptions::new(5)
        .image_field("small", third.clone())
        .image("large", stored((24, 24), 3, Element::U8))
        .image_field("shrunk", third.interpolation(Interpolation::Bilinear));
    let turned = options.clone().fit(Fit::RandomCrop).flip(true).vflip(true).rot90(true);
    for options in [options.fit(Fit::Largest), turned.clone(), turned.scale(0.5, 2.0)] {
        let mut loader = Loader::new(dataset.clone(), options).unwrap();
        loader.set_samples(vec![0; 5]).unwrap();
        let batch = loader.next().unwrap().unwrap();
        assert_shows(&batch, "large", false, |_, at| (large.clone().into(), *at));
        assert_shows(&batch, "shrunk", true, |_, at| (large.clone().into(), *at));
        assert_shows(&batch, "small", false, |_, at| {
            assert_eq!([at.x % 3, at.y % 3, at.width as i32 % 3, at.height as i32 % 3], [0; 4]);
            let mut third = *at;
            (third.x, third.y, third.width, third.height) =
                (at.x / 3, at.y / 3, at.width / 3, at.height / 3);
            (small.clone().into(), third)
        });
    }
}

#[test]
fn a_field_takes_the_bands_and_pages_that_it_names() {
    let (mut random, tree) = (Rng::with_seed(302), Tree::new());
    let mut volumes = Vec::new();
    for pages in [2, 3] {
        let mut spec = RasterSpec::new(140, 130, 7, Element::I16);
        spec.pages = pages;
        let samples = (0..spec.decoded_bytes()).map(|_| random.u8(..)).collect();
        let volume = volumes.push_mut(Raster::new(spec, samples).unwrap());
        tree.write(&format!("in/{pages}.l3"), &in_strips(volume, &EncodeOptions::default()));
    }
    let dataset = Dataset::open(tree.path("in")).unwrap();
    let field = ImageField::new(stored((4, 2), 2, Element::I16).bands(&[6, 1]));
    let first_batch = |field| {
        Loader::new(dataset.clone(), LoaderOptions::new(2).image_field("image", field))
            .unwrap()
            .next()
            .unwrap()
    };
    for (field, pages) in
        [(field.clone().all_pages(), &[0, 1, 2][..]), (field.clone().pages(&[1, 0]), &[1, 0])]
    {
        let (images, mut at) = (&first_batch(field).unwrap().images["image"], 0);
        for (volume, &page) in
            volumes.iter().flat_map(|volume| pages.iter().map(move |page| (volume, page)))
        {
            for (pixel, band) in (0..8).flat_map(|pixel| [(pixel, 6), (pixel, 1)]) {
                let source = ((page * 130 + 64 + pixel / 4) * 140 + 68 + pixel % 4) * 7 + band;
                let has_page = page < volume.spec().pages as usize;
                let wanted = if has_page {
                    number_at(volume.samples(), Element::I16, source)
                } else {
                    PAD.into()
                };
                assert_eq!(number_at(&images.data, Element::I16, at), wanted);
                at += 1;
            }
        }
        assert_eq!(images.data.len(), 2 * at);
    }
    for (field, cause) in [(field.clone(), "it has 2 pages"), (field.pages(&[2]), "no page 2")] {
        assert!(first_batch(field).unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn a_failing_placement_is_never_taken_for_a_bad_sample() {
    let tree = Tree::of_streets(2);
    let options = street_options(2).fit(Fit::CenterCrop).skip_bad(true);
    for (options, cause) in [
        (options.clone().placement(|_| Err("no box".into())), "no box"),
        (options.placement(|_| Ok(Placement::new(0, 0, 0, 5))), "0x5 at 0,0 is empty"),
    ] {
        let error =
            Loader::new(tree.pack(), options).unwrap().next().unwrap().unwrap_err().to_string();
        assert!(error.starts_with("placement failed for 0") && error.contains(cause), "{error}");
    }
}

#[test]
fn an_impossible_recipe_is_refused_by_the_name_of_its_option() {
    let tree = Tree::of_streets(1);
    let (dataset, plain) = (tree.pack(), || street_options(1));
    let downscaled = |factor| ImageField::new(stored((1, 1), 1, Element::U8)).downscale(factor);
    for (options, name) in [
        (plain().scale(2.0, 0.5), "scale"),
        (plain().scale(f64::NAN, 1.0), "scale"),
        (plain().scale(1.0, 2.0).fit(Fit::Largest), "scale"),
        (plain().resized_crop([0.5, 3.0], [1.0, 1.0]), "resized_crop"),
        (plain().resized_crop([0.5, 1.0], [0.0, 1.0]), "resized_crop"),
        (plain().resized_crop([0.5, 1.0], [1.0, 1.0]).scale(1.0, 2.0), "resized_crop"),
        (plain().resize(Resize::ShorterSide(0)), "resize"),
        (plain().rot90(true), "rot90"),
        (plain().placement(|_| Err("unused".into())), "placement"),
        (plain().image_field("other", downscaled(0)), "downscale"),
        (plain().image_field("other", downscaled(7)), "downscale"),
        (LoaderOptions::new(1).image_field("image", downscaled(2)), "downscale"),
    ] {
        let error = Loader::new(dataset.clone(), options).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{name} ")), "{error}");
    }
}
