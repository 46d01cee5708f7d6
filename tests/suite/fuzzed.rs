//! The fuzzers' checks on seeded mutations of the golden files, on every backend, and on their findings.

#[path = "../../fuzz/checks.rs"]
mod checks;

use crate::arrays::DTYPES;
use crate::deltas::{nudged, stepped};
use crate::golden::{folder, golden};
use crate::raster_oracle::random_raster;
use crate::support::{gpu_decoder, image_from};
use fastrand::Rng;
use l3_codec::convert::{self, Format};
use l3_codec::tensor::{self, DType};
use l3_codec::testing::cpu_levels;
use l3_codec::{Backend, Decoder, Element, PixelType, RasterSpec};
use std::sync::LazyLock;

type Check = fn(&[u8], &[Decoder]) -> bool;

static DECODERS: LazyLock<Vec<Decoder>> = LazyLock::new(|| {
    let open = |backend| Decoder::new(backend).unwrap();
    let levels = cpu_levels().into_iter().map(|level| level.decoder());
    let decoders = [open(Backend::Reference)].into_iter().chain(levels);
    let decoders = decoders.chain(gpu_decoder().map(|_| open(Backend::Gpu)));
    decoders.map(|decoder| decoder.with_limits(checks::limits())).collect()
});

fn mutated(random: &mut Rng, seed: &[u8]) -> Vec<u8> {
    let mut data = seed.to_vec();
    for _ in 0..random.u32(1..4) {
        // Headers are short, and get their share.
        let at = if random.u32(..3) == 0 {
            random.usize(..data.len().min(64))
        } else {
            random.usize(..data.len())
        };
        let end = data.len().min(at + random.usize(1..9));
        match random.u32(..10) {
            0 => data[at..end].fill([0, 255][random.usize(..2)]),
            1 => random.fill(&mut data[at..end]),
            2 if at > 0 => drop(data.drain(at..end)),
            3 => data[at] = data[at].wrapping_add([1, 255][random.usize(..2)]),
            _ => data[at] ^= 1 << random.u32(..8),
        }
    }
    data
}

/// Some mutations must get through and some must not, or the check is not reaching the decoders.
fn run(name: &str, check: Check, seeds: Vec<Vec<u8>>, rounds: usize) {
    assert!(seeds.iter().all(|seed| check(seed, &DECODERS)), "a seed was refused");
    let random = &mut Rng::with_seed(crc32fast::hash(name.as_bytes()).into());
    let passed = seeds
        .iter()
        .cycle()
        .take(rounds)
        .filter(|seed| check(&mutated(random, seed), &DECODERS))
        .count();
    assert!(0 < passed && passed < rounds, "{passed} of {rounds} passed");
}

/// `tests/findings/TARGET/` holds inputs on which that target's check must not panic.
#[test]
fn findings_are_replayed() {
    let mut replayed = 0;
    for target in folder().join("../findings").read_dir().unwrap().map(Result::unwrap) {
        let check: Check = match target.file_name().to_str().unwrap() {
            "archive" => checks::archive,
            "array" => checks::array,
            "block" => checks::block,
            "delta" => checks::delta,
            "image" => checks::image,
            "lll" => checks::lll,
            "loader_state" => checks::loader_state,
            "other_image" => checks::other_image,
            "raster" => checks::raster,
            "round_trip" => checks::round_trip,
            "shard" => checks::shard,
            "shard_index" => checks::shard_index,
            other => panic!("there is no fuzz target named {other}"),
        };
        for finding in target.path().read_dir().unwrap() {
            check(&std::fs::read(finding.unwrap().path()).unwrap(), &DECODERS);
            replayed += 1;
        }
    }
    assert!(replayed > 0);
}

fn files(part: &str) -> Vec<Vec<u8>> {
    golden(part).into_iter().map(|(_, file, _)| file).collect()
}

fn in_shard_set(name: &str) -> Vec<Vec<u8>> {
    ["v1/one-shard", "v2/shards"]
        .map(|set| std::fs::read(folder().join(set).join(name)).unwrap())
        .into()
}

#[test]
fn images() {
    run("image", checks::image, files("/images/"), 1000);
    run("lll", checks::lll, files("/lll/"), 200);
}

#[test]
fn rasters() {
    run("raster", checks::raster, files("/rasters/"), 500);
}

#[test]
fn arrays_and_archives() {
    run("array", checks::array, files("/arrays/"), 1000);
    let mut seeds = files("/archives/");
    for file in seeds.clone() {
        let mut archive =
            l3_codec::archive::Archive::open(std::io::Cursor::new(file), &DECODERS[0]).unwrap();
        archive.decompress(seeds.push_mut(Vec::new())).unwrap();
    }
    run("archive", checks::archive, [seeds, files("/changes/")].concat(), 1000);
}

#[test]
fn deltas() {
    let random = &mut Rng::with_seed(1);
    let seed = |(dtype, kind): (DType, usize)| {
        let base = checks::delta_base(dtype.bytes() * [300, 8192, 9000][kind]);
        let new = [nudged, stepped, stepped][kind](random, dtype, &base, [0.05, 1e-3, 0.1][kind]);
        tensor::encode_delta(&new, &base, dtype).unwrap()
    };
    run("delta", checks::delta, DTYPES.into_iter().zip((0..3).cycle()).map(seed).collect(), 500);
}

#[test]
fn learned_blocks() {
    run("block", checks::block, files("/blocks/small-"), 45);
}

#[test]
fn shards() {
    run("shard_index", checks::shard_index, in_shard_set("index.l3i"), 3000);
    run("shard", checks::shard, in_shard_set("shard-000000-of-000001.tar"), 200);
}

#[test]
fn loader_states() {
    // The state's first key is `batch`, and its sixth is `epoch`.
    let seed = [[0, 1, 0, 0, 0, 0, 0, 0, 0], [5, 255, 255, 255, 255, 255, 255, 255, 255]].concat();
    run("loader_state", checks::loader_state, vec![seed], 100);
}

#[test]
fn other_formats() {
    let image = image_from(9, 7, PixelType::RGB8, |x, y, channel| x * y + 40 * channel);
    let formats = [Format::Png, Format::Tiff, Format::WebP, Format::Bmp, Format::Pam, Format::Qoi];
    let mut seeds = Vec::from(formats.map(|format| convert::write(&image, format).unwrap().bytes));
    let floats = random_raster(&mut Rng::with_seed(1), RasterSpec::new(5, 3, 3, Element::F32));
    for format in [Format::Tiff, Format::Exr, Format::Pfm, Format::Npy] {
        let file = std::io::Cursor::new(seeds.push_mut(Vec::new()));
        convert::write_rows(&mut floats.rows(), format, file).unwrap();
    }
    run("other_image", checks::other_image, seeds, 3000);
}

#[test]
fn round_trips() {
    let content =
        |kind: u8| (0..3000u32).map(move |at| (at * at / 977 % (3 + u32::from(kind) * 9)) as u8);
    let seeds =
        (0..16).map(|kind| [kind, kind / 3, 40, 9].into_iter().chain(content(kind)).collect());
    let tiny = vec![0, 4, 0, 0, 7];
    run("round_trip", checks::round_trip, seeds.chain([tiny]).collect(), 300);
}
