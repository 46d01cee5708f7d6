//! Learned blocks. They are small, because a software GPU and the reference each take a fifth of a millisecond for a byte.

use crate::support::{decoders, gpu_decoder};
use fastrand::Rng;
use l3_codec::testing::{Parts, Shape, decode_block, encode_block, round_trip_with};
use l3_codec::{Backend, Decoder, ErrorKind, Limits};

/// Words from a small vocabulary, with some earlier passages copied and slightly changed.
pub fn prose(random: &mut Rng, bytes: usize) -> Vec<u8> {
    let mut word = |_| {
        String::from_iter(
            (0..random.u32(1..9))
                .map(|_| random.choice("etaoinsrTA\u{e9}".chars().collect::<Vec<_>>()).unwrap()),
        )
    };
    let (words, mut text) = (Vec::from_iter((0..60).map(&mut word)), Vec::new());
    while text.len() < bytes {
        if random.u32(..40) == 0 && text.len() > 100 {
            let (start, changed) = (random.usize(..text.len() - 100), text.len() + 30);
            text.extend_from_within(start..start + random.usize(40..100));
            text[changed] ^= u8::from(random.bool());
        }
        text.extend(words[random.usize(..60).min(random.usize(..60))].bytes());
        text.push(b"     ,\n"[random.usize(..7)]);
    }
    text[..bytes].to_vec()
}

/// Rows of 16-bit samples that vary smoothly.
fn rows(random: &mut Rng, bytes: usize, stride: usize) -> Vec<u8> {
    let columns =
        Vec::from_iter((0..stride / 2).map(|column| 2000 + 25 * column as u16 + random.u16(..12)));
    let samples = (0..).flat_map(|row| columns.iter().map(move |column| column + row / 4));
    samples
        .flat_map(|sample| (sample + u16::from(random.u32(..8) == 0)).to_le_bytes())
        .take(bytes)
        .collect()
}

/// Runs of prose, rows, noise and single values, so that some streams are stored and the model is often badly wrong.
fn mixture(random: &mut Rng, bytes: usize) -> Vec<u8> {
    let mut plain = Vec::new();
    while plain.len() < bytes {
        let length = random.usize(1..bytes / 3 + 2);
        plain.extend(match random.u32(..5) {
            0 => rows(random, length, 12),
            1 => (0..length).map(|_| random.u8(..)).collect(),
            2 => vec![random.choice([0, 255, 65]).unwrap(); length],
            _ => prose(random, length),
        });
    }
    plain[..bytes].to_vec()
}

fn shape_of(plain: &[u8], stride: u16, stream_bits: u32, table_bits: u32) -> Shape {
    Shape { bytes: plain.len(), stride, sample_bytes: 2, stream_bits, table_bits }
}

/// Gives the reference, each vector level and the GPU. The scalar level would only run the reference again.
pub fn backends() -> Vec<&'static Decoder> {
    decoders().into_iter().filter(|decoder| !decoder.to_string().contains("Scalar")).collect()
}

/// The first decoder's block must be every other's too, and each must decode it.
fn assert_alike(decoders: &[&Decoder], shape: &Shape, plain: &[u8]) -> Vec<u8> {
    let block = encode_block(decoders[0], shape, plain).unwrap();
    for decoder in &decoders[1..] {
        assert!(encode_block(decoder, shape, plain).unwrap() == block, "{shape:?} on {decoder}");
        assert!(
            decode_block(decoder, &block).unwrap() == (*shape, plain.to_vec()),
            "{shape:?} on {decoder}"
        );
    }
    block
}

#[test]
fn every_backend_writes_the_same_block_of_any_shape() {
    let random = &mut Rng::with_seed(1);
    for round in 0..16 {
        let bytes =
            [1, 2, 31, 32, 33].get(round).copied().unwrap_or_else(|| random.usize(100..1500));
        let plain = mixture(random, bytes);
        let stride = [0, 0, random.u16(1..40), random.u16(..)][round % 4];
        let shape = Shape {
            sample_bytes: random.u8(1..=4),
            ..shape_of(&plain, stride, random.u32(3..7), random.u32(10..14))
        };
        assert_alike(&backends(), &shape, &plain);
    }
}

#[test]
fn backends_do_not_drift_apart_over_many_steps() {
    let plain = mixture(&mut Rng::with_seed(3), 8 * 2000);
    assert_alike(&backends(), &shape_of(&plain, 0, 3, 12), &plain);
}

#[test]
fn streams_take_turns_to_learn_and_may_run_on_any_number_of_threads() {
    let plain = prose(&mut Rng::with_seed(4), 1024 * 12 - 500);
    let shape = shape_of(&plain, 0, 10, 12);
    let block = assert_alike(&backends(), &shape, &plain);
    for threads in [1, 3, 7] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        assert!(pool.install(|| encode_block(decoders()[1], &shape, &plain)).unwrap() == block);
    }
}

#[test]
fn the_encoder_finds_rows_and_none_in_prose() {
    let random = &mut Rng::with_seed(5);
    let (table, text) = (rows(random, 60_000, 148), prose(random, 60_000));
    let shape = Shape::suiting(&table);
    assert_eq!((shape.stride, shape.sample_bytes, Shape::suiting(&text).stride), (148, 2, 0));
    let size = |shape| encode_block(decoders()[1], &shape, &table).unwrap().len();
    assert!(size(shape) < size(Shape { stride: 0, ..shape }));
}

#[test]
fn the_counts_and_the_matches_each_gain_something() {
    let plain = prose(&mut Rng::with_seed(6), 25_000);
    let size = |parts| {
        let (size, decoded) = round_trip_with(parts, &plain).unwrap();
        assert!(decoded == plain);
        size
    };
    // Only the vectorised code can leave a part out.
    if l3_codec::testing::cpu_levels().len() > 1 {
        let whole = size(Parts::ALL);
        assert!(whole < size(Parts { counts: false, ..Parts::ALL }));
        assert!(whole < size(Parts { matches: false, ..Parts::ALL }));
        assert_ne!(whole, size(Parts { ordered_mask: false, ..Parts::ALL }));
    }
}

#[test]
fn damage_is_found_before_the_model_runs() {
    let plain = prose(&mut Rng::with_seed(7), 900);
    let block = encode_block(decoders()[1], &Shape::suiting(&plain), &plain).unwrap();
    let kind_of = |block: &[u8]| decode_block(decoders()[1], block).unwrap_err().kind();
    for at in 0..block.len() {
        let mut flipped = block.clone();
        flipped[at] ^= 1 << (at % 8);
        assert_eq!([kind_of(&flipped), kind_of(&block[..at])], [ErrorKind::Corrupt; 2]);
    }
    // These are the length, the sample's size, the streams, the tables and a stream's size, with the checksum mended.
    for (at, value) in [
        (3, 8),
        (2, 9),
        (6, 0),
        (6, 5),
        (7, 2),
        (7, 14),
        (7, 200),
        (8, 9),
        (8, 24),
        (9, 0),
        (10, 1),
    ] {
        let mut forged = block[..block.len() - 4].to_vec();
        forged[at] = value;
        forged.extend(crc32fast::hash(&forged).to_le_bytes());
        assert_eq!(kind_of(&forged), ErrorKind::Corrupt, "{value} at {at}");
    }
}

#[test]
fn the_limit_on_an_array_bounds_the_tables() {
    let plain = [7; 95];
    let block = encode_block(decoders()[1], &shape_of(&plain, 0, 3, 15), &plain).unwrap();
    for backend in [Backend::Cpu].into_iter().chain(gpu_decoder().map(|_| Backend::Gpu)) {
        let within = |bytes| {
            let decoder = Decoder::new(backend)
                .unwrap()
                .with_limits(Limits::default().max_array_bytes(bytes));
            decode_block(&decoder, &block)
        };
        assert_eq!(within((1 << 20) + 96).unwrap().1, plain);
        let error = within((1 << 20) + 95).unwrap_err();
        assert!(
            error.kind() == ErrorKind::TooLarge && error.to_string().contains("1048672 bytes"),
            "{error}"
        );
    }
}

/// The largest tables each fill a binding.
#[cfg(feature = "gpu")]
#[test]
fn the_largest_tables_fit_the_default_limits_and_a_smaller_device_says_what_it_lacks() {
    use l3_codec::gpu::{GpuDecoder, adapters, wgpu};
    use l3_codec::testing::only_on;
    if gpu_decoder().is_none() {
        return;
    }
    let open = |required_limits| {
        let (adapter, descriptor) = (
            pollster::block_on(adapters()).remove(0),
            wgpu::DeviceDescriptor { required_limits, ..Default::default() },
        );
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
        only_on(GpuDecoder::from_device(device, queue))
    };
    let plain = prose(&mut Rng::with_seed(8), 1000);
    let block = assert_alike(
        &[decoders()[1], &open(wgpu::Limits::defaults())],
        &shape_of(&plain, 0, 3, 23),
        &plain,
    );
    let error = decode_block(&open(wgpu::Limits::downlevel_defaults()), &block).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Gpu && error.to_string().contains("8 storage buffers"),
        "{error}"
    );
}
