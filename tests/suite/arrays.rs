//! Arrays on every backend, and generated arrays for the other tests.

use crate::support::decoders;
use fastrand::Rng;
use l3_codec::tensor::{self, DType};
use l3_codec::testing::cpu_levels;
use l3_codec::{Backend, Decoder, ErrorKind, Limits};

pub const DTYPES: [DType; 7] =
    [DType::U8, DType::F8E4M3, DType::F8E5M2, DType::F16, DType::BF16, DType::F32, DType::F64];
pub const BLOCK: usize = 8192;

pub fn normal(random: &mut Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

fn bits_of(dtype: DType, value: f64) -> u64 {
    match dtype {
        DType::F16 => half::f16::from_f64(value).to_bits().into(),
        DType::BF16 => half::bf16::from_f64(value).to_bits().into(),
        DType::F32 => (value as f32).to_bits().into(),
        DType::F64 => value.to_bits(),
        _ => ((4.0 * value).round() as i8 as u8).into(),
    }
}

pub fn array_from(dtype: DType, elements: usize, mut bits: impl FnMut() -> u64) -> Vec<u8> {
    (0..elements).flat_map(|_| bits().to_le_bytes().into_iter().take(dtype.bytes())).collect()
}

pub fn gaussian(random: &mut Rng, dtype: DType, elements: usize) -> Vec<u8> {
    array_from(dtype, elements, || bits_of(dtype, normal(random)))
}

/// One of several kinds of content, which between them reach every coding, shift and width.
pub fn random_array(random: &mut Rng, dtype: DType, elements: usize) -> Vec<u8> {
    let bits = 8 * dtype.bytes() as u32;
    let (kind, constant, zeros) = (random.u32(..9), random.u64(..), random.f64().powi(2) * 1.1);
    let unused = if random.bool() { 0 } else { random.u32(..bits) };
    let (has_zeros, sign) = (random.u32(..3) == 0, u64::from(random.bool()) << (bits - 1));
    let special = [f64::NAN, f64::INFINITY, -0.0, 1e-40, 1e-310, 2f64.powi(-127), 2f64.powi(128)];
    let mut position = 0;
    array_from(dtype, elements, || {
        position += 1;
        let element = match kind {
            _ if has_zeros && random.f64() < zeros => sign * random.u64(..2),
            0 => random.u64(..),
            1 => constant,
            2 => bits_of(dtype, normal(random).abs()),
            // A few of every symbol, so that most are rare.
            3 if random.u32(..50) == 0 => random.u64(..),
            4 if random.u32(..50) == 0 => {
                bits_of(dtype, special[random.usize(..7)]) | random.u64(..2)
            }
            // One stream of a block gets noise, and so is far the longest.
            5 if position * dtype.bytes() / 16 % 8 == 3 => random.u64(..),
            5 => constant,
            // A block of the rarest symbols, which is larger coded than stored.
            6 if position / BLOCK == 1 => random.u64(..),
            6 => constant,
            _ => bits_of(dtype, normal(random)),
        };
        element >> unused << unused
    })
}

/// Lengths near those of vectors, streams and blocks, and others.
pub fn random_length(random: &mut Rng, most_blocks: usize) -> usize {
    match random.u32(..4) {
        0 => random.usize(..300),
        1 => (BLOCK * random.usize(..=most_blocks) + random.usize(..3)).saturating_sub(1),
        _ => random.usize(..BLOCK * most_blocks),
    }
}

pub fn random_batch(random: &mut Rng, count: usize, most_blocks: usize) -> Vec<(Vec<u8>, DType)> {
    let array = |_| {
        let (dtype, elements) = (DTYPES[random.usize(..7)], random_length(random, most_blocks));
        (random_array(random, dtype, elements), dtype)
    };
    (0..count).map(array).collect()
}

fn word(coded: &[u8], at: usize) -> usize {
    u32::from_le_bytes(coded[4 * at..][..4].try_into().unwrap()) as usize
}

/// The bytes of the head and of each block, checksums included.
fn pieces(coded: &[u8]) -> Vec<std::ops::Range<usize>> {
    let info = tensor::info(coded).unwrap();
    let (index_at, blocks) = (7 + (word(coded, 4) >> 16), (info.elements as usize).div_ceil(BLOCK));
    let start = |block: usize| match coded[6] {
        _ if block == blocks => coded.len(),
        0 => 4 * index_at + block * (BLOCK * info.dtype.bytes() + 4),
        _ => 4 * word(coded, index_at + block),
    };
    std::iter::once(0..4 * index_at)
        .chain((0..blocks).map(|block| start(block)..start(block + 1)))
        .collect()
}

/// Changes some bytes, and mends the checksums so that a decoder meets the damage.
pub fn damage_behind_checksums(random: &mut Rng, coded: &[u8]) -> Vec<u8> {
    let (pieces, mut coded) = (pieces(coded), coded.to_vec());
    let piece = pieces[random.usize(..pieces.len())].clone();
    for _ in 0..random.u32(1..3) {
        let span = if random.bool() { piece.len().min(40) } else { piece.len() };
        let at = if random.bool() {
            piece.start + random.usize(..span)
        } else {
            piece.end - 1 - random.usize(..span)
        };
        coded[at] ^= 1 << random.u32(..8);
    }
    for (seed, piece) in (0..).zip(pieces) {
        let (content, stated) = coded[piece].split_last_chunk_mut().unwrap();
        let mut checksum = crc32fast::Hasher::new_with_initial(seed);
        checksum.update(content);
        *stated = checksum.finalize().to_le_bytes();
    }
    coded
}

#[test]
fn every_encoder_writes_the_same_bytes_and_every_decoder_reads_them() {
    let batch = random_batch(&mut Rng::with_seed(1), 400, 20);
    let coded: Vec<_> = tensor::encode_batch(&batch).into_iter().map(Result::unwrap).collect();
    for coding in 0..3 {
        assert!(coded.iter().filter(|coded| coded[6] == coding).count() > 20, "coding {coding}");
    }
    let reference = cpu_levels().pop().unwrap();
    for (number, ((raw, dtype), coded)) in batch.iter().zip(&coded).enumerate() {
        assert!(reference.encode_array(raw, *dtype).unwrap() == *coded, "array {number}");
        let info = tensor::info(coded).unwrap();
        assert_eq!((info.dtype, info.decoded_bytes()), (*dtype, raw.len() as u64));
        assert!(coded.len() as u64 <= tensor::max_coded_bytes(*dtype, info.elements));
    }
    for decoder in decoders() {
        for (number, (decoded, (raw, dtype))) in
            decoder.decode_arrays(&coded).into_iter().zip(&batch).enumerate()
        {
            assert!(
                decoded.as_ref() == Ok(raw),
                "{decoder}: array {number} of {dtype}: {:?}",
                decoded.err()
            );
        }
    }
}

#[test]
fn every_16_bit_pattern_and_every_exponent_survives() {
    let mut random = Rng::with_seed(2);
    for (dtype, ground) in DTYPES.into_iter().flat_map(|dtype| [(dtype, 0.0), (dtype, 1.5)]) {
        // Each pattern of the top 16 bits, then enough of one value to make coding pay.
        let (mut number, below) = (0u64, (8 * dtype.bytes()).saturating_sub(16));
        let raw = array_from(dtype, 1 << 18, || {
            number += 1;
            let low = random.u64(..1 << below) * (number % 2);
            if number <= 1 << 17 {
                ((number - 1) / 2) << below | low
            } else {
                bits_of(dtype, ground)
            }
        });
        let coded = tensor::encode(&raw, dtype).unwrap();
        assert!(coded.len() < raw.len());
        for decoder in decoders() {
            assert!(decoder.decode_array(&coded).unwrap() == raw, "{decoder}: {dtype}");
        }
    }
}

#[test]
fn sizes_are_near_the_entropy() {
    const ELEMENTS: usize = 1 << 20;
    let random = &mut Rng::with_seed(3);
    let size =
        |raw: Vec<u8>, dtype| tensor::encode(&raw, dtype).unwrap().len() as f64 / raw.len() as f64;
    for (dtype, most) in [
        (DType::U8, 0.520),
        (DType::F16, 0.852),
        (DType::BF16, 0.667),
        (DType::F32, 0.835),
        (DType::F64, 0.870),
    ] {
        let size = size(gaussian(random, dtype, ELEMENTS), dtype);
        assert!(size < most, "{dtype}: {size}");
    }
    let mut bits_each = |dtype: DType, value: &dyn Fn(f64, bool) -> f64| {
        let raw =
            array_from(dtype, ELEMENTS, || bits_of(dtype, value(normal(random), random.bool())));
        size(raw, dtype) * 8.0 * dtype.bytes() as f64
    };
    // The exponent of a Gaussian has 2.55 bits of entropy, and whether an element is zero has 1.
    assert!(bits_each(DType::F32, &|x, _| half::bf16::from_f64(x).to_f64()) < 10.7);
    assert!(bits_each(DType::F32, &|x, _| half::f16::from_f64(x).to_f64()) < 13.7);
    assert!(
        bits_each(DType::F64, &|x, is_missing| if is_missing {
            f64::NAN
        } else {
            (x as f32).into()
        }) < 26.4
    );
    assert!(bits_each(DType::BF16, &|x, _| x.max(0.0)) < 5.9);
    assert!(bits_each(DType::F32, &|x, is_pruned| x * f64::from(u8::from(is_pruned))) < 14.9);
    assert!(bits_each(DType::F32, &|_, _| 0.0) < 0.1);
}

#[test]
fn noise_grows_by_under_a_thousandth() {
    let mut random = Rng::with_seed(4);
    for dtype in DTYPES {
        let raw = array_from(dtype, 100_000, || random.u64(..));
        assert!(tensor::encode(&raw, dtype).unwrap().len() < raw.len() + raw.len() / 1000);
    }
}

#[test]
fn a_range_needs_only_its_blocks() {
    let random = &mut Rng::with_seed(5);
    for (raw, dtype) in random_batch(random, 60, 6) {
        let (mut coded, size) = (tensor::encode(&raw, dtype).unwrap(), dtype.bytes());
        let first = random.usize(..=raw.len() / size);
        let end = random.usize(first..=raw.len() / size);
        for (block, piece) in pieces(&coded).into_iter().skip(1).enumerate() {
            if !(first / BLOCK..end.div_ceil(BLOCK)).contains(&block) {
                coded[piece].fill(0xff);
            }
        }
        for decoder in decoders() {
            let mut part = vec![0; (end - first) * size];
            decoder.decode_array_into(&coded, first as u64, &mut part).unwrap();
            assert!(part == raw[first * size..end * size], "{decoder}");
            for first in [(raw.len() / size) as u64, u64::MAX] {
                let error = decoder.decode_array_into(&coded, first, &mut [0; 8]).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::InvalidArgument);
            }
        }
    }
}

#[test]
fn any_changed_or_missing_byte_is_an_error() {
    let random = &mut Rng::with_seed(6);
    for (raw, dtype) in random_batch(random, 30, 3) {
        let coded = tensor::encode(&raw, dtype).unwrap();
        let places = (0..coded.len().min(120)).chain((0..30).map(|_| random.usize(..coded.len())));
        let flipped =
            |at: usize| [&coded[..at], &[coded[at] ^ 1 << (at % 8)], &coded[at + 1..]].concat();
        let mut damaged: Vec<_> =
            places.flat_map(|at| [flipped(at), coded[..at].to_vec()]).collect();
        damaged.push([&coded[..], &[0]].concat());
        for decoder in decoders() {
            assert!(decoder.decode_arrays(&damaged).iter().all(Result::is_err), "{decoder}");
        }
    }
}

#[test]
fn blocks_that_change_places_are_an_error() {
    let mut random = Rng::with_seed(7);
    let mut coded =
        tensor::encode(&array_from(DType::U8, 2 * BLOCK, || random.u64(..)), DType::U8).unwrap();
    coded[28..].rotate_left(BLOCK + 4);
    assert_eq!(tensor::decode(&coded).unwrap_err().to_string(), "block 0 is damaged");
}

#[test]
fn damage_behind_valid_checksums_gets_the_same_result_everywhere() {
    let random = &mut Rng::with_seed(8);
    let mut damaged = Vec::new();
    for (raw, dtype) in random_batch(random, 120, 4) {
        let coded = tensor::encode(&raw, dtype).unwrap();
        damaged.extend((0..8).map(|_| damage_behind_checksums(random, &coded)));
    }
    let expected = decoders()[0].decode_arrays(&damaged);
    assert!(expected.iter().filter(|result| result.is_err()).count() > 300);
    assert!(expected.iter().filter(|result| result.is_ok()).count() > 100);
    for decoder in decoders() {
        for (number, (result, expected)) in
            decoder.decode_arrays(&damaged).iter().zip(&expected).enumerate()
        {
            assert!(result == expected, "{decoder}: array {number}: {:?}", result.as_ref().err());
        }
    }
}

#[test]
fn limits_and_arguments_are_checked() {
    let coded = tensor::encode(&[0; 1 << 20], DType::F32).unwrap();
    let decoder =
        Decoder::new(Backend::Cpu).unwrap().with_limits(Limits::default().max_array_bytes(1000));
    assert_eq!(decoder.decode_array(&coded).unwrap_err().kind(), ErrorKind::TooLarge);
    assert_eq!(tensor::encode(&[0; 6], DType::F32).unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(
        l3_codec::decode(&coded).unwrap_err().to_string(),
        "not an L3 image, but a coded array"
    );
    assert!(DTYPES.iter().all(|dtype| dtype.to_string().parse() == Ok(*dtype)));
}
