//! Files of each released format version, which every later release must open whole.
//!
//! A line of `tests/golden/expected.txt` has a file's name, the CRC-32 of the data that it was made from,
//! and what that was. Never change or remove one: a new version adds its own folder.

use crate::support::decoders;
use l3_codec::{ExrAttribute, Image, TiffTag, tensor};
use std::path::PathBuf;

pub fn folder() -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests", "golden"].iter().collect()
}

/// The name, bytes and expected description of each file whose name holds `part`.
pub fn golden(part: &str) -> Vec<(String, Vec<u8>, String)> {
    let listing = std::fs::read_to_string(folder().join("expected.txt")).unwrap();
    let lines = listing
        .lines()
        .map(|line| line.split_once(' ').unwrap())
        .filter(|(name, _)| name.contains(part));
    let read = |name| std::fs::read(folder().join(name)).unwrap();
    let files: Vec<_> =
        lines.map(|(name, expected)| (name.into(), read(name), expected.into())).collect();
    assert!(!files.is_empty(), "there is no golden {part}");
    files
}

fn describe(image: &Image) -> String {
    let (pixel, checksum) = (image.pixel_type(), crc32fast::hash(image.pixels()));
    format!(
        "{checksum:08x} {}x{}x{}x{}",
        image.width(),
        image.height(),
        pixel.channels(),
        pixel.depth()
    )
}

#[test]
fn images_decode_exactly_on_every_backend() {
    for (name, file, expected) in golden("/images/") {
        for decoder in decoders() {
            assert_eq!(describe(&decoder.decode(&file).unwrap()), expected, "{name} on {decoder}");
        }
    }
    for (name, file, expected) in golden("/lll/") {
        assert_eq!(describe(&l3_codec::decode(&file).unwrap()), expected, "{name}");
    }
}

#[test]
fn rasters_decode_exactly_on_every_backend() {
    for (name, file, expected) in golden("/rasters/") {
        for decoder in decoders() {
            let raster = decoder.decode_raster(l3_codec::View::new(&file)).unwrap();
            let l3_codec::RasterSpec { width, height, bands, pages, element, .. } = raster.spec();
            let (checksum, levels) =
                (crc32fast::hash(raster.samples()), raster.spec().levels().count());
            let found =
                format!("{checksum:08x} {width}x{height}x{bands}x{pages} {element} {levels}");
            assert_eq!(found, expected, "{name} on {decoder}");
        }
    }
}

#[test]
fn every_metadata_section_is_read() {
    let metadata = |name: &str| l3_codec::info(&golden(name)[0].1).unwrap().metadata;
    let (indexed, color) = (metadata("v1/images/palette"), metadata("v1/images/metadata"));
    assert_eq!(indexed.palette, Some(vec![[1, 2, 3], [4, 5, 6], [7, 8, 9]]));
    assert_eq!(indexed.palette_alpha, Some(vec![0, 128]));
    assert_eq!(color.transparent_color, Some(vec![1, 2, 300]));
    assert_eq!(
        (color.icc_profile, color.exif),
        (Some(b"profile".into()), Some(b"II*\0exif".into()))
    );
    assert_eq!((color.gamma, color.srgb_intent), (Some(45455), Some(1)));
    assert_eq!(color.png_chunks, [(*b"tEXt", b"a\0b".into()), (*b"tEXt", b"c\0d".into())]);

    let tagged = metadata("v2/rasters/metadata");
    let mut description = TiffTag::new(270, 2, b"second\0".into());
    description.page = Some(1);
    let pixel_scale = TiffTag::new(33550, 12, 0.5_f64.to_le_bytes().into());
    assert_eq!(tagged.tiff_tags, [pixel_scale, description]);
    assert_eq!(tagged.max_sample, Some(4095));
    assert_eq!(tagged.exr_attributes, [ExrAttribute::new(b"owner", b"string", b"nobody".into())]);
}

#[test]
fn arrays_decode_exactly_on_every_backend() {
    for (name, coded, expected) in golden("/arrays/") {
        let dtype = tensor::info(&coded).unwrap().dtype;
        for decoder in decoders() {
            let raw = decoder.decode_array(&coded).unwrap();
            let found = format!("{:08x} {} {dtype}", crc32fast::hash(&raw), raw.len());
            assert_eq!(found, expected, "{name} on {decoder}");
        }
    }
}

/// A delta's base is the golden array that the last word of its line names.
#[test]
fn deltas_apply_exactly_on_every_backend() {
    for (name, delta, expected) in golden("/deltas/") {
        let (expected, base) = expected.split_once(' ').unwrap();
        for decoder in decoders() {
            let mut array = tensor::decode(&golden(base)[0].1).unwrap();
            l3_codec::testing::apply_delta(decoder, &delta, &mut array).unwrap();
            assert_eq!(format!("{:08x}", crc32fast::hash(&array)), expected, "{name} on {decoder}");
        }
    }
}

/// The archives in `changes` have the golden folder as their base.
#[test]
fn learned_blocks_decode_exactly_on_every_backend() {
    for (name, block, expected) in golden("/blocks/") {
        for decoder in crate::blocks::backends() {
            let (_, plain) = l3_codec::testing::decode_block(decoder, &block).unwrap();
            assert_eq!(
                format!("{:08x} {}", crc32fast::hash(&plain), plain.len()),
                expected,
                "{name} on {decoder}"
            );
        }
    }
}

#[cfg(feature = "archive")]
#[test]
fn archives_give_back_their_files_and_name_their_tensors() {
    use l3_codec::archive::{Archive, Base};
    let base = Base::open(folder().join("v2/archives/folder.l3z"), &Default::default()).unwrap();
    for (name, file, expected) in [golden("/archives/"), golden("/changes/")].concat() {
        for decoder in decoders() {
            let mut archive =
                Archive::open(std::io::Cursor::new(&file), decoder).unwrap().with_base(&base);
            let mut original = Vec::new();
            archive.decompress(&mut original).unwrap();
            let mut found = format!("{:08x} {}", crc32fast::hash(&original), archive.source());
            for tensor in Vec::from_iter(archive.tensors().cloned()) {
                let checksum = crc32fast::hash(&archive.read_tensor(&tensor.name).unwrap());
                found += &format!(
                    " {}:{}:{:?}:{checksum:08x}",
                    tensor.name, tensor.type_name, tensor.shape
                );
            }
            for member in archive.members() {
                found += &format!(" {}{}", member.path, if member.is_folder { "/" } else { "" });
            }
            assert_eq!(found, expected, "{name} on {decoder}");
        }
    }
}

#[cfg(feature = "archive")]
#[test]
fn a_file_without_tensors_is_restored_from_the_whole_of_its_base() {
    use l3_codec::archive::{Archive, Base};
    for (name, file, expected) in golden("/whole-files/") {
        let (checksum, base) = expected.split_once(' ').unwrap();
        let base = Base::open(folder().join(base), &Default::default()).unwrap();
        let archive = Archive::open(std::io::Cursor::new(&file), decoders()[0]).unwrap();
        let mut original = Vec::new();
        archive.with_base(&base).decompress(&mut original).unwrap();
        assert_eq!(format!("{:08x}", crc32fast::hash(&original)), checksum, "{name}");
    }
}

#[cfg(feature = "dataset")]
#[test]
fn shards_open_verify_and_unpack() {
    use crate::dataset::{Tree, go_on};
    use l3_codec::dataset::{self, Dataset};
    let pixels = |sample: u8| Vec::from_iter((0..12).map(|at| 20 * sample + at));
    for set in ["v1/shards", "v1/one-shard"] {
        let (shards, tree) = (folder().join(set), Tree::new());
        let dataset = Dataset::open(&shards).unwrap();
        assert_eq!(
            (dataset.fields(), dataset.classes()),
            (&["image", "label"].map(String::from)[..], &["cat", "dog"].map(String::from)[..])
        );
        assert_eq!(dataset::verify(&shards, &Default::default(), go_on).unwrap().failed, 0);
        dataset::unpack(&shards, tree.path("out"), &Default::default(), go_on).unwrap();
        let restored = tree.contents("out");
        assert_eq!((dataset.len(), restored.len()), (3, 7));
        assert_eq!(restored[&PathBuf::from("notes.md")], b"in no sample");
        for (sample, (key, class)) in
            [("cat/a.b", 0), ("cat/\u{e9} 100%", 0), ("dog/c", 1)].into_iter().enumerate()
        {
            assert_eq!((dataset.key(sample), dataset.class(sample)), (Some(key), Some(class)));
            assert_eq!(dataset.read(sample, "label").unwrap(), key.as_bytes());
            for decoder in decoders() {
                assert_eq!(
                    decoder.decode(&dataset.read(sample, "image").unwrap()).unwrap().pixels(),
                    pixels(sample as u8)
                );
            }
            let png = &restored[&PathBuf::from(format!("{key}.png"))];
            assert_eq!(
                l3_codec::convert::read(png, &Default::default()).unwrap().pixels(),
                pixels(sample as u8)
            );
        }
    }
}

#[cfg(feature = "dataset")]
#[test]
fn shards_with_fixed_class_names_open_and_unpack() {
    use crate::dataset::{Tree, go_on};
    use l3_codec::dataset::{self, Dataset};
    let (shards, tree) = (folder().join("v2/shards"), Tree::new());
    let dataset = Dataset::open(&shards).unwrap();
    assert_eq!(dataset.classes(), ["dog", "owl", "cat"]);
    assert_eq!([0, 1].map(|sample| dataset.class(sample)), [Some(2), Some(0)]);
    assert_eq!(dataset::verify(&shards, &Default::default(), go_on).unwrap().failed, 0);
    dataset::unpack(&shards, tree.path("out"), &Default::default(), go_on).unwrap();
    let files =
        ["cat/__a.txt", "dog/b.txt", "docs/notes.md"].map(|name| (name.into(), name.into()));
    assert_eq!(tree.contents("out"), files.into());
}

/// A line of `v1/loader-states.txt` names a loader and gives a state that it saved. Then come the samples of
/// the batches that followed, to the end of the next epoch, each with its crop and flip.
#[cfg(feature = "dataset")]
#[test]
fn saved_loader_states_go_on_with_the_same_samples_crops_and_flips() {
    use crate::dataset::{Tree, street_options};
    use l3_codec::dataset::{Fit, Loader, Placement, State};
    let tree = Tree::of_streets(10);
    let dataset = tree.pack();
    let listing = std::fs::read_to_string(folder().join("v1/loader-states.txt")).unwrap();
    assert_eq!(listing.lines().count(), 5);
    for line in listing.lines() {
        let (saved, expected) = line.split_once(": ").unwrap();
        let [name, epoch, batch, settings] = saved.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{saved} is not a name and a state");
        };
        let options = match name {
            "random" => street_options(3).seed(7),
            "second-of-three-ranks" => street_options(2).seed(u64::MAX).rank(1, 3),
            "full-batches" => street_options(4).drop_last(true),
            "centered" => street_options(3).fit(Fit::CenterCrop).shuffle(false),
            "whole" => street_options(5).fit(Fit::Largest).flip(false),
            other => panic!("there is no loader named {other}"),
        };
        let mut loader = Loader::new(dataset.clone(), options).unwrap();
        let settings = settings.parse().unwrap();
        let state = State::new(epoch.parse().unwrap(), batch.parse().unwrap(), settings);
        loader.restore(state).unwrap();
        let mut batches = Vec::new();
        for _epoch in 0..2 {
            for batch in loader.by_ref().map(Result::unwrap) {
                let mut samples = Vec::new();
                for (sample, placement) in batch.samples.iter().zip(batch.placements) {
                    let Placement { x, y, width, height, flip, .. } = placement;
                    samples.push(format!("{sample}@{x},{y},{width},{height},{}", u8::from(flip)));
                }
                batches.push(samples.join(" "));
            }
        }
        assert_eq!(batches.join(" | "), expected, "{name}");
    }
}
