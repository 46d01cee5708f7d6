//! Deltas on every backend, and generated pairs of arrays for the other tests.

use crate::arrays::{BLOCK, DTYPES, array_from, gaussian, normal, random_array, random_length};
use crate::support::decoders;
use fastrand::Rng;
use l3_codec::ErrorKind;
use l3_codec::tensor::{self, DType};
use l3_codec::testing::{apply_delta, cpu_levels};

#[derive(Clone)]
pub struct Pair {
    pub dtype: DType,
    pub base: Vec<u8>,
    pub new: Vec<u8>,
}

impl Pair {
    pub fn elements(&self) -> u64 {
        (self.base.len() / self.dtype.bytes()) as u64
    }

    pub fn delta(&self) -> Vec<u8> {
        tensor::encode_delta(&self.new, &self.base, self.dtype).unwrap()
    }
}

fn value_of(element: &[u8]) -> u64 {
    element.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// Passes each element's bits through `change`.
fn changed(dtype: DType, base: &[u8], mut change: impl FnMut(u64) -> u64) -> Vec<u8> {
    let mut elements = base.chunks(dtype.bytes()).map(value_of);
    array_from(dtype, elements.len(), || change(elements.next().unwrap()))
}

/// Adds noise of this strength to each float's value, as a training step does.
pub fn stepped(random: &mut Rng, dtype: DType, base: &[u8], strength: f64) -> Vec<u8> {
    changed(dtype, base, |bits| {
        let step = strength * normal(random);
        match dtype {
            DType::F16 => half::f16::from_f64(half::f16::from_bits(bits as u16).to_f64() + step)
                .to_bits()
                .into(),
            DType::BF16 => half::bf16::from_f64(half::bf16::from_bits(bits as u16).to_f64() + step)
                .to_bits()
                .into(),
            DType::F32 => (f32::from_bits(bits as u32) + step as f32).to_bits().into(),
            DType::F64 => (f64::from_bits(bits) + step).to_bits(),
            _ => bits.wrapping_add_signed((100.0 * step) as i64),
        }
    })
}

/// Moves this share of the elements up or down by one unit.
pub fn nudged(random: &mut Rng, dtype: DType, base: &[u8], share: f64) -> Vec<u8> {
    changed(dtype, base, |bits| match random.f64() < share {
        true => bits.wrapping_add_signed([-1, 1][random.usize(..2)]),
        false => bits,
    })
}

/// One of several kinds of change, which between them reach every parameter and both escapes.
pub fn random_pair(random: &mut Rng, most_blocks: usize) -> Pair {
    let (dtype, elements) = (DTYPES[random.usize(..7)], random_length(random, most_blocks));
    let base = if random.bool() { gaussian } else { random_array }(random, dtype, elements);
    let (share, bits) = (random.f64().powi(6), 8 * dtype.bytes() as u32);
    let (shift, width) = (random.u32(..bits), random.u32(..bits));
    let new = match random.u32(..8) {
        0 => base.clone(),
        1 => random_array(random, dtype, elements),
        2 => nudged(random, dtype, &base, share),
        3 => changed(dtype, &base, |old| if random.f64() < share { random.u64(..) } else { old }),
        4 => changed(dtype, &base, |old| old.wrapping_add(random.u64(..=1 << width) << shift)),
        // The units that an encoder samples stay as they are, which misleads its estimate.
        5 => {
            let mut position = 0..;
            changed(dtype, &base, |old| match position.next().unwrap() % 8 {
                0 => old,
                _ => old ^ random.u64(..) << (bits - 1 - width),
            })
        }
        _ => stepped(random, dtype, &base, 0.5_f64.powi(width as i32 % 24)),
    };
    Pair { dtype, base, new }
}

fn word(delta: &[u8], at: usize) -> usize {
    u32::from_le_bytes(delta[4 * at..][..4].try_into().unwrap()) as usize
}

fn sealed(seed: usize, content: &[u8]) -> Vec<u8> {
    let mut checksum = crc32fast::Hasher::new_with_initial(seed as u32);
    checksum.update(content);
    [content, &checksum.finalize().to_le_bytes()].concat()
}

/// Flips a bit of one block, and mends its checksum so that a decoder meets the damage.
pub fn damage_behind_checksum(random: &mut Rng, delta: &[u8]) -> Vec<u8> {
    let (block, mut delta) = (random.usize(..word(delta, 6) - 7), delta.to_vec());
    let bytes = 4 * word(&delta, 6 + block)..4 * word(&delta, 7 + block);
    let span = if random.bool() { 12 } else { bytes.len() - 4 };
    delta[bytes.start + random.usize(..span)] ^= 1 << random.u32(..8);
    let mended = sealed(block + 1, &delta[bytes.start..bytes.end - 4]);
    delta[bytes].copy_from_slice(&mended);
    delta
}

/// A list, written as docs/delta-format.md describes it.
#[derive(Default)]
struct List(Vec<bool>);

impl List {
    fn put(&mut self, value: u64, bits: u32) {
        self.0.extend((0..bits).map(|bit| value >> bit & 1 == 1));
    }

    /// Writes a random code, which need not be the shortest for its number, and gives that number.
    fn put_any(&mut self, random: &mut Rng, order: u32) -> u32 {
        let zeros = if random.u32(..40) == 0 { random.u32(..=16) } else { random.u32(..3) };
        let (extra, any) = (zeros.saturating_sub(3), random.u32(..));
        if zeros == 16 {
            self.put(u64::from(any) << 16, 48);
            return any;
        }
        let width = (order + extra).min(31);
        self.put((2 * u64::from(any) + 1) << zeros, zeros + 1 + width);
        ((zeros.min(3) + (1 << extra) - 1) << order).wrapping_add(any % (1 << width))
    }

    /// The bits that fill its last word are random.
    fn into_bytes(mut self, random: &mut Rng) -> Vec<u8> {
        self.0.resize_with(self.0.len().next_multiple_of(32), || random.bool());
        let byte = |bits: &[bool]| bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit));
        self.0.chunks(8).map(byte).collect()
    }
}

/// Gives a block with random parameters and codes, without its checksum, and turns `units` into what it decodes to.
fn random_block(random: &mut Rng, dtype: DType, units: &mut [u8]) -> Vec<u8> {
    let (place, mask) =
        [(0, 0), (3, 15), (2, 31), (10, 31), (7, 255), (23, 255), (0, 0)][dtype as usize];
    let size = dtype.bytes().min(4);
    let scale = [random.u32(..4), random.u32(..40), random.u32(100..160), random.u32(..512)]
        [random.usize(..4)];
    let (is_sloped, shift, gap_order) =
        (random.bool(), random.u32(..32) * random.u32(..2), random.u32(..16));
    let (jump, rarity) = (random.u32(..32) * random.u32(..2), 20 << random.u32(..9));
    let padded = [units, &[0; 3][..units.len().wrapping_neg() % 4]].concat();

    let (mut busy, mut quiet, mut entries, mut gap) = (List::default(), List::default(), 0, 0);
    for (unit, half) in units.chunks_mut(size).zip([1, 31].into_iter().cycle()) {
        let old = value_of(unit) as u32;
        let exponent =
            u32::from(is_sloped) * if dtype == DType::F64 { half } else { old >> place & mask };
        let change = if exponent < scale && (exponent > 0 || !is_sloped) {
            busy.put_any(random, (scale - 1 - exponent).min(8 * size as u32 - 1))
        } else if random.u32(..rarity) == 0 {
            match gap >> gap_order {
                quotient @ 0..3 if random.bool() => {
                    quiet.put((2 * gap + 1) << quotient, quotient as u32 + 1 + gap_order)
                }
                _ => quiet.put(gap << 16, 48),
            }
            let low = random.u32(..2);
            quiet.put(low.into(), 1);
            (entries, gap) = (entries + 1, 0);
            let high = if jump > 0 { quiet.put_any(random, jump - 1) } else { 0 };
            (high << 1 | low).wrapping_add(1)
        } else {
            gap += 1;
            0
        };
        let step = if change % 2 == 0 { change / 2 } else { !(change / 2) };
        unit.copy_from_slice(&old.wrapping_add(step << shift).to_le_bytes()[..size]);
    }
    let (busy, quiet) = (busy.into_bytes(random), quiet.into_bytes(random));
    let parameters = scale | u32::from(is_sloped) << 9 | shift << 10 | gap_order << 15 | jump << 19;
    let head = [crc32fast::hash(&padded), parameters, (busy.len() / 4) as u32 | entries << 16];
    [head.map(u32::to_le_bytes).as_flattened(), &busy, &quiet].concat()
}

/// Gives a valid delta that no encoder would write, with its pair.
fn random_delta(random: &mut Rng, dtype: DType, base: Vec<u8>) -> (Pair, Vec<u8>) {
    let (mut new, elements) = (base.clone(), base.len() / dtype.bytes());
    let shares = new.chunks_mut(BLOCK * dtype.bytes().min(4)).zip(1..);
    let blocks: Vec<_> =
        shares.map(|(share, seed)| sealed(seed, &random_block(random, dtype, share))).collect();
    let mut index = vec![7 + blocks.len() as u32];
    blocks.iter().for_each(|block| index.push(index[index.len() - 1] + block.len() as u32 / 4));
    let (kind, length) = ([1, dtype as u8, 0, 0], index[blocks.len()].to_le_bytes());
    let head =
        sealed(0, &[b"\x89L3D", &kind[..], &(elements as u64).to_le_bytes(), &length].concat());
    let index = index.into_iter().flat_map(u32::to_le_bytes).collect();
    (Pair { dtype, base, new }, [head, index, blocks.concat()].concat())
}

fn assert_applies_everywhere(number: usize, pair: &Pair, delta: &[u8]) {
    for decoder in decoders() {
        let mut array = pair.base.clone();
        assert_eq!(apply_delta(decoder, delta, &mut array), Ok(()), "pair {number} on {decoder}");
        assert!(array == pair.new, "pair {number} of {} on {decoder}", pair.dtype);
    }
}

#[test]
fn every_encoder_writes_the_same_bytes_and_every_decoder_applies_them() {
    let random = &mut Rng::with_seed(1);
    for number in 0..250 {
        let pair = random_pair(random, if number % 50 == 0 { 40 } else { 3 });
        let delta = pair.delta();
        for level in cpu_levels() {
            let own = level.encode_delta(&pair.new, &pair.base, pair.dtype).unwrap();
            assert!(own == delta, "pair {number} of {} at {level:?}", pair.dtype);
        }
        assert!(delta.len() as u64 <= tensor::max_delta_bytes(pair.dtype, pair.elements()));
        assert_applies_everywhere(number, &pair, &delta);
    }
}

#[test]
fn any_delta_that_the_format_allows_is_applied_alike() {
    let random = &mut Rng::with_seed(2);
    for number in 0..200 {
        let (dtype, elements) = (DTYPES[number % 7], random_length(random, 2));
        let base = random_array(random, dtype, elements);
        let (pair, delta) = random_delta(random, dtype, base);
        assert_applies_everywhere(number, &pair, &delta);
    }
}

#[test]
fn small_changes_give_small_deltas() {
    let random = &mut Rng::with_seed(3);
    let base = gaussian(random, DType::BF16, 40 * BLOCK);
    let size = |new: Vec<u8>| {
        tensor::encode_delta(&new, &base, DType::BF16).unwrap().len() as f64 / base.len() as f64
    };
    // The entropy of these positions and signs is 0.0101 of the array.
    assert!(size(nudged(random, DType::BF16, &base, 0.02)) < 0.012);
    assert!(size(stepped(random, DType::BF16, &base, 1e-3)) < 0.1);
    assert!(size(base.clone()) < 0.002);
    // Such a step leaves about 34 of an element's 64 bits to be coded.
    let base = gaussian(random, DType::F64, 4 * BLOCK);
    let new = stepped(random, DType::F64, &base, 1e-7);
    assert!(Pair { dtype: DType::F64, base, new }.delta().len() < 4 * BLOCK * 36 / 8);
}

#[test]
fn damage_or_a_wrong_base_leaves_the_array_as_it_was() {
    let random = &mut Rng::with_seed(4);
    for pair in Vec::from_iter((0..60).map(|_| random_pair(random, 3))) {
        let (delta, Some(last)) = (pair.delta(), pair.base.len().checked_sub(1)) else { continue };
        let (mut flipped, mut other) = (delta.clone(), pair.base.clone());
        flipped[random.usize(5..delta.len())] ^= 1 << random.u32(..8);
        other[[last, random.usize(..=last)][random.usize(..2)]] ^= 1 << random.u32(..8);
        for (delta, base, kind) in [
            (&flipped[..], &pair.base[..], ErrorKind::Corrupt),
            (&delta[..random.usize(4..delta.len())], &pair.base, ErrorKind::Corrupt),
            (&delta, &other, ErrorKind::WrongBase),
            (&delta, &pair.base[pair.dtype.bytes()..], ErrorKind::WrongBase),
        ] {
            for decoder in decoders() {
                let mut array = base.to_vec();
                let error = apply_delta(decoder, delta, &mut array).unwrap_err();
                assert!(error.kind() == kind && array == base, "{decoder}: {error}");
            }
        }
    }
    let error = tensor::encode_delta(&[0; 8], &[0; 4], DType::F32).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert!(tensor::encode_delta(&[0; 3], &[0; 3], DType::F16).is_err());
}

#[test]
fn every_decoder_judges_a_malformed_block_alike() {
    let (random, mut refused) = (&mut Rng::with_seed(5), 0);
    for number in 0..300 {
        let pair = random_pair(random, 2);
        if pair.base.is_empty() {
            continue;
        }
        let delta = damage_behind_checksum(random, &pair.delta());
        let apply = |decoder| {
            let mut array = pair.base.clone();
            apply_delta(decoder, &delta, &mut array).map(|()| array)
        };
        let expected = apply(decoders()[0]);
        refused += usize::from(expected.is_err());
        for decoder in decoders() {
            assert!(apply(decoder) == expected, "pair {number} on {decoder}: {:?}", expected.err());
        }
    }
    assert!((50..280).contains(&refused), "{refused} were refused");
}
