//! Valid files that this encoder never writes: every choice that the specifications allow is made at random.
//!
//! The golden files named `random-*` are of this kind. To make some for a new version, set `L3_RANDOM_FOLDER`.

use crate::support::{Parts, assert_same_results, decoders, pixel_types};
use fastrand::Rng;
use l3_codec::PixelType;

fn keep(name: String, file: &[u8]) {
    if let Some(folder) = std::env::var_os("L3_RANDOM_FOLDER") {
        std::fs::write(std::path::Path::new(&folder).join(name), file).unwrap();
    }
}

/// A stream of bits, with the lowest of each byte first.
#[derive(Default)]
struct Bits(Vec<bool>);

impl Bits {
    fn put(&mut self, number: u32, bits: u32) {
        self.0.extend((0..bits).map(|bit| number >> bit & 1 == 1));
    }

    fn put_unary(&mut self, number: u32) {
        self.0.extend((0..=number).map(|bit| bit == number));
    }

    /// Adds random bits, and gives the number that the first 32 of them make.
    fn put_any(&mut self, random: &mut Rng, bits: u32) -> u32 {
        let start = self.0.len();
        self.0.extend((0..bits).map(|_| random.bool()));
        self.0[start..].iter().take(32).rfold(0, |number, &bit| number << 1 | u32::from(bit))
    }

    fn into_bytes(mut self, random: &mut Rng) -> Vec<u8> {
        self.put_any(random, (self.0.len().next_multiple_of(8) - self.0.len()) as u32);
        self.0
            .chunks(8)
            .map(|bits| bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit)))
            .collect()
    }
}

/// What the streams of one image share. The letters are those of docs/format.md.
#[derive(Clone, Copy)]
struct Samples {
    channels: u32,
    /// B, the bits of sample arithmetic.
    bits: u32,
    /// S, the bits of a sample that is written out in full.
    whole_bits: u32,
}

fn paeth_patch(random: &mut Rng, samples: Samples, width: u32, height: u32) -> Vec<u8> {
    let mut stream = Bits::default();
    for top in (0..height).step_by(8) {
        let mut words = 0;
        for _ in 0..samples.channels {
            for row in top..top + 8 {
                let code = random.u32(..=if row < height { samples.bits.min(15) } else { 15 });
                stream.put(code, 4);
                words += if row < height {
                    (code + u32::from(code == 15)) * width.div_ceil(32)
                } else {
                    0
                };
            }
            stream.put_any(random, 8 * samples.bits);
        }
        stream.put_any(random, 32 * words);
    }
    stream.into_bytes(random)
}

fn opening(random: &mut Rng, samples: Samples) -> Bits {
    let mut stream = Bits::default();
    stream
        .put_any(random, samples.channels * samples.whole_bits + u32::from(samples.channels >= 3));
    stream
}

fn predicted_patch(random: &mut Rng, samples: Samples, height: u32) -> Vec<u8> {
    let (Samples { channels, bits, .. }, mut rest, mut low) =
        (samples, Bits::default(), Bits::default());
    for _ in 0..channels {
        let has_weights = rest.put_any(random, 1);
        rest.put_any(random, 16 * has_weights);
    }
    let mut codes = vec![[2u32; 2]; channels as usize];
    for (row, plane) in
        (0..height).flat_map(|row| (0..channels as usize).map(move |plane| (row, plane)))
    {
        for code in codes[plane].iter_mut().filter(|_| row % 2 == 0) {
            let step = random.u32(..bits);
            rest.put_unary(step);
            *code = code.wrapping_add(step >> 1 ^ (step & 1).wrapping_neg()) % bits;
        }
        for code in codes[plane].into_iter().filter(|&code| code > 0) {
            // A group's eight unary numbers take at most 32 bits, of which eight are their ones.
            let mut zeros_left = 24;
            for _ in 0..8 {
                if code < bits - 1 {
                    let quotient = random.u32(..=zeros_left.min((1 << (bits - code + 1)) - 1));
                    rest.put_unary(quotient);
                    zeros_left -= quotient;
                }
                low.put_any(random, if code < bits - 1 { code - 1 } else { bits });
            }
        }
    }
    let (mut stream, low) = (opening(random, samples), low.into_bytes(random));
    stream.put(low.len() as u32, 10 + (channels * bits / 8).ilog2());
    stream.0.extend(rest.0);
    [stream.into_bytes(random), low].concat()
}

fn painted_patch(random: &mut Rng, samples: Samples, height: u32) -> Vec<u8> {
    let mut stream = opening(random, samples);
    let first_order = stream.put_any(random, 4);
    let other_order = stream.put_any(random, if samples.channels > 1 { 4 } else { 0 });
    for _ in 0..height {
        let mut column = 0;
        while column < 16 && stream.put_any(random, 1) == 1 {
            for _first_then_last in 0..2 {
                if stream.put_any(random, 1) == 1 {
                    column = random.u32(column..16);
                    stream.put(column, 4);
                }
            }
            column += 1;
            let color = random.u32(..=4);
            stream.put_unary(color);
            for plane in (0..samples.channels).filter(|_| color == 0) {
                let order = if plane == 0 { first_order } else { other_order };
                let quotient = random.u32(..=16 - order.max(1));
                stream.put_unary(quotient);
                stream.put_any(random, quotient + order);
            }
        }
    }
    stream.into_bytes(random)
}

fn dense_row(random: &mut Rng, samples: Samples, width: u32, height: u32) -> Vec<u8> {
    let (mut entries, mut streams, mut may_repeat) = (Vec::new(), Vec::new(), false);
    for columns in (0..width).step_by(16).map(|left| (width - left).min(16)) {
        let whole = |random: &mut Rng, pixels: u32| {
            let mut stream = Bits::default();
            stream.put_any(random, pixels * samples.channels * samples.whole_bits);
            stream.into_bytes(random)
        };
        let kind = random.usize(usize::from(!may_repeat)..5);
        let stream = match kind {
            0 => Vec::new(),
            1 => whole(random, 1),
            2 => whole(random, columns * height),
            3 => predicted_patch(random, samples, height),
            _ => painted_patch(random, samples, height),
        };
        // A raw stream suits only a patch of its own width.
        may_repeat = kind != 2;
        match if kind < 3 { kind } else { 2 * stream.len() + kind - 2 } {
            entry @ ..128 => entries.push(entry as u8),
            entry => entries.extend([128 + (entry % 128) as u8, (entry / 128) as u8]),
        }
        streams.extend(stream);
    }
    entries.extend(streams);
    entries.resize_with(entries.len().next_multiple_of(4), || random.u8(..));
    entries
}

fn random_image_file(random: &mut Rng, pixel: PixelType, is_dense: bool) -> Vec<u8> {
    let (width, height, depth) = (random.u32(1..150), random.u32(1..80), u32::from(pixel.depth()));
    let mut samples =
        Samples { channels: pixel.channels().into(), bits: depth.max(8), whole_bits: depth };
    let side = if is_dense { 32 } else { 32 << random.u32(..3) };
    let cut = |length: u32| {
        (0..length).step_by(side as usize).map(move |start| (length - start).min(side))
    };
    let mut pieces = Vec::new();
    if is_dense {
        let values =
            if random.bool() { 0 } else { 2 * random.u32(1..=(1 << (depth - 1)).min(300)) };
        pieces.push(
            (0..values).flat_map(|_| (random.u32(..1 << depth) as u16).to_le_bytes()).collect(),
        );
        samples.whole_bits = if values == 0 { depth } else { (values - 1).ilog2() + 1 };
        pieces.extend(cut(height).map(|rows| dense_row(random, samples, width, rows)));
    } else {
        for rows in cut(height) {
            pieces.extend(cut(width).map(|columns| paeth_patch(random, samples, columns, rows)));
        }
    }
    let subtracts_green = !is_dense && pixel.channels() >= 3 && random.bool();
    let header = [
        *b"\x89L3\n",
        [1, is_dense.into(), pixel.channels(), pixel.depth()],
        width.to_le_bytes(),
        height.to_le_bytes(),
        [if is_dense { 16 } else { side as u8 }, side as u8, subtracts_green.into(), 0],
    ];
    let ends = (0..=pieces.len())
        .map(|count| pieces[..count].iter().map(Vec::len).sum::<usize>() as u32 / 4);
    let index = ends.flat_map(u32::to_le_bytes).collect();
    Parts { header: header.concat(), metadata: Vec::new(), index, payload: pieces.concat() }
        .sealed()
}

#[test]
fn every_backend_decodes_random_valid_images_alike() {
    let (random, mut files) = (&mut Rng::with_seed(90), Vec::new());
    for (number, pixel) in pixel_types().into_iter().cycle().take(132).enumerate() {
        files.push(random_image_file(random, pixel, number % 3 != 0));
        keep(format!("random-{number}-{pixel}.l3"), &files[number]);
    }
    for (number, result) in assert_same_results(&files).into_iter().enumerate() {
        assert!(result.is_ok(), "file {number}: {result:?}");
    }
}

/// Codes symbols and fields as one rANS stream of halves, following docs/tensor-format.md. A step is a
/// symbol's slots, or a piece of a field with its number of bits.
fn rans_stream(steps: &[Result<std::ops::Range<u64>, (u64, u32)>]) -> Vec<u16> {
    let (mut state, mut halves) = (1u64 << 16, Vec::new());
    for step in steps.iter().rev() {
        let bound = step
            .clone()
            .map_or_else(|(_, bits)| 1 << (32 - bits), |slots| (slots.end - slots.start) << 21);
        if state >= bound {
            halves.push(state as u16);
            state >>= 16;
        }
        state = match step {
            Ok(slots) => {
                (state / (slots.end - slots.start)) << 11
                    | (slots.start + state % (slots.end - slots.start))
            }
            Err((piece, bits)) => state << bits | piece,
        };
    }
    halves.extend([state as u16, (state >> 16) as u16]);
    halves.reverse();
    halves
}

fn random_array_file(random: &mut Rng, type_number: u8) -> Vec<u8> {
    let size = [1, 1, 1, 2, 2, 4, 8][usize::from(type_number)];
    let (is_sparse, elements) = (size > 1 && random.bool(), random.u32(1..20_000));
    let width = random.u32(..=8 * (size - 1));
    let shift = random.u32(..=8 * (size - 1) - width);
    let mut pick = |count: usize, from: std::ops::Range<u64>| {
        let mut numbers: Vec<_> = from.collect();
        random.shuffle(&mut numbers);
        numbers.truncate(count);
        numbers.sort();
        numbers
    };
    let count = [1, 2, 30, 256][elements as usize % 4];
    let (symbols, ends) = (
        pick(count, 0..256 + 2 * u64::from(is_sparse)),
        [pick(count - 1, 1..2048), vec![2048]].concat(),
    );

    let mut blocks = Vec::new();
    for first in (0..elements).step_by(8192) {
        let (mut fields, mut steps) = (Bits::default(), vec![Vec::new(); 8]);
        for element in 0..(elements - first).min(8192).next_multiple_of(16 / size) {
            let (entry, steps) =
                (random.usize(..count), &mut steps[(element * size / 16 % 8) as usize]);
            steps.push(Ok(entry.checked_sub(1).map_or(0, |before| ends[before])..ends[entry]));
            if !is_sparse {
                fields.put_any(random, width);
            } else if symbols[entry] < 256 {
                let pieces = (0..width).step_by(16).map(|at| (width - at).min(16));
                steps.extend(pieces.map(|bits| Err((random.u64(..1 << bits), bits))));
            }
        }
        fields.0.resize(fields.0.len().next_multiple_of(32), false);
        let mut streams: Vec<_> = steps.iter().map(|steps| rans_stream(steps)).collect();
        let mut block: Vec<u16> = streams.iter().map(|halves| halves.len() as u16).collect();
        block.extend(bytemuck::pod_collect_to_vec::<u8, u16>(&fields.into_bytes(random)));
        for halves in streams.iter_mut().filter(|halves| halves.len() % 2 == 1) {
            halves.insert(0, random.u16(..));
        }
        let shortest = streams.iter().map(Vec::len).min().unwrap();
        block.extend(
            (0..shortest)
                .step_by(2)
                .flat_map(|at| streams.iter().flat_map(move |halves| &halves[at..at + 2])),
        );
        block.extend(streams.iter().flat_map(|halves| &halves[shortest..]));
        let mut checksum = crc32fast::Hasher::new_with_initial(first / 8192 + 1);
        checksum.update(bytemuck::cast_slice(&block));
        blocks.push([bytemuck::pod_collect_to_vec(&block), vec![checksum.finalize()]].concat());
    }

    let start_of = |block: usize| {
        (7 + count + blocks.len() + blocks[..block].iter().map(Vec::len).sum::<usize>()) as u32
    };
    let kind = u32::from_le_bytes([1, type_number, 1 + u8::from(is_sparse), 0]);
    let widths = shift | width << 8 | (count as u32) << 16;
    let mut words =
        vec![u32::from_le_bytes(*b"\x89L3A"), kind, elements, 0, widths, start_of(blocks.len())];
    words.extend(symbols.iter().zip(&ends).map(|(symbol, end)| (symbol | end << 16) as u32));
    words.push(crc32fast::hash(bytemuck::cast_slice(&words)));
    words.extend((0..blocks.len()).map(start_of).chain(blocks.concat()));
    bytemuck::pod_collect_to_vec(&words)
}

#[test]
fn every_backend_decodes_random_valid_arrays_alike() {
    let random = &mut Rng::with_seed(91);
    for number in 0..70 {
        let file = random_array_file(random, number % 7);
        keep(format!("random-{number}.bin"), &file);
        let results: Vec<_> =
            decoders().iter().map(|decoder| decoder.decode_array(&file).unwrap()).collect();
        assert!(results.iter().all(|raw| *raw == results[0]), "array {number}");
    }
}
