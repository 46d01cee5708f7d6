//! Backends, generated images and file surgery for the tests.

use fastrand::Rng;
use l3_codec::testing::{cpu_levels, with_arbitrary_network};
use l3_codec::{Backend, Decoder, EncodeOptions, Image, Mode, PixelType};
use std::io::Write;
use std::sync::LazyLock;

/// Says what was left out. It writes past the harness, which hides a passing test's output.
pub fn skip(what: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::stderr().write_all(format!("SKIPPED in {test}: {what}\n").as_bytes()).unwrap();
}

/// The folder of real images, or nothing, reported as a skip.
#[cfg(feature = "image")]
pub fn corpus() -> Option<std::path::PathBuf> {
    let folder = std::env::var_os("L3_CORPUS");
    if folder.is_none() {
        skip("L3_CORPUS is not set");
    }
    folder.map(Into::into)
}

/// Reports the caller's GPU part as skipped, or fails under `L3_REQUIRE_GPU=1`.
pub fn skip_gpu(cause: impl std::fmt::Display) {
    let is_required = std::env::var("L3_REQUIRE_GPU").is_ok_and(|value| value == "1");
    assert!(!is_required, "L3_REQUIRE_GPU is set, but {cause}");
    skip(&format!("the GPU part: {cause}"));
}

/// NVIDIA's driver can hang when devices are made and dropped on several threads at once. So a test opens its device under
/// this lock, and leaves a clone here, which a later test drops. Keeping them all would exceed that driver's limit on devices.
#[cfg(any(feature = "gpu", feature = "wgpu-30"))]
pub static RECENT_DEVICES: std::sync::Mutex<std::collections::VecDeque<Box<dyn Send>>> =
    std::sync::Mutex::new(std::collections::VecDeque::new());

/// A decoder that runs the shaders, or nothing, reported as a skip.
pub fn gpu_decoder() -> Option<&'static Decoder> {
    static GPU: LazyLock<l3_codec::Result<Decoder>> = LazyLock::new(|| Decoder::new(Backend::Gpu));
    match &*GPU {
        Err(error) if cfg!(feature = "gpu") => skip_gpu(error),
        Err(error) => skip(&format!("the GPU part: {error}")),
        Ok(_) => {}
    }
    GPU.as_ref().ok()
}

/// Every backend and instruction set that this machine has, the reference first.
pub fn decoders() -> Vec<&'static Decoder> {
    static CPU: LazyLock<Vec<Decoder>> = LazyLock::new(|| {
        let levels = cpu_levels().into_iter().map(|level| level.decoder());
        [Decoder::new(Backend::Reference).unwrap()].into_iter().chain(levels).collect()
    });
    CPU.iter().chain(gpu_decoder()).collect()
}

pub fn pixel_types() -> Vec<PixelType> {
    let whole_bytes = (1..=4).flat_map(|channels| [(channels, 8), (channels, 16)]);
    (whole_bytes.chain([(1, 1), (1, 2), (1, 4)]))
        .map(|(channels, depth)| PixelType::new(channels, depth).unwrap())
        .collect()
}

/// `dense`, then every kind of `paeth`.
pub fn all_options() -> Vec<EncodeOptions> {
    let paeth = EncodeOptions::default().mode(Mode::Paeth);
    let paeths = ([32, 64, 128].into_iter()).flat_map(|side| {
        [true, false].map(|on| paeth.clone().patch_size(side).color_transform(on))
    });
    [EncodeOptions::default().mode(Mode::Dense)].into_iter().chain(paeths).collect()
}

/// `dense` more often than not. `learned` is rare, and has only the smallest network, because its reference is slow
/// and each of its kernels takes a software GPU seconds to compile.
pub fn random_options(random: &mut Rng) -> EncodeOptions {
    if random.u32(..24) == 0 {
        return with_arbitrary_network(EncodeOptions::default(), 3 * random.u64(..8));
    }
    let mut options = all_options();
    let choices = if random.bool() { 1 } else { options.len() };
    options.swap_remove(random.usize(..choices))
}

/// An image whose samples are `sample(x, y, channel)`, cut to the depth.
pub fn image_from(
    width: u32,
    height: u32,
    pixel: PixelType,
    mut sample: impl FnMut(u32, u32, u32) -> u32,
) -> Image {
    let mut pixels = Vec::new();
    for (y, x) in (0..height).flat_map(|y| (0..width).map(move |x| (y, x))) {
        for channel in 0..pixel.channels() {
            let [low, high, ..] =
                (sample(x, y, channel.into()) % (1 << pixel.depth())).to_le_bytes();
            pixels.push(low);
            pixels.extend((pixel.depth() == 16).then_some(high));
        }
    }
    Image::new(width, height, pixel, pixels).unwrap()
}

/// One of several kinds of content, which between them reach every width and coding tool.
pub fn random_image(random: &mut Rng, width: u32, height: u32, pixel: PixelType) -> Image {
    let depth = u32::from(pixel.depth());
    let (kind, level, noise) = (random.u32(..10), random.u32(..1 << 16), 1 << random.u32(..=depth));
    let (slope_x, slope_y, cell) = (random.u32(..9), random.u32(..9), random.u32(2..40));
    let mut shared = 0;
    image_from(width, height, pixel, |x, y, channel| match kind {
        0 => random.u32(..),
        1 => level * (channel + 1),
        2 => level + x * slope_x + y * slope_y + channel * 40 + random.u32(..noise),
        // Noise whose strength changes from row to row.
        3 => level + random.u32(..1 << ((y + channel) % (depth + 1))),
        4 => [0, u32::MAX][random.usize(..2)],
        // Flat regions, as in a mask.
        5 => ((x + y / 3) / cell * 7 + y / cell * 3) % 11 * (level | 1) * (channel + 1),
        // Scattered points on an empty ground.
        6 if random.u32(..cell) == 0 => level + random.u32(..noise),
        6 => 0,
        // Scaled data, which uses few of the values.
        7 => (x / 3 + y / 2 + random.u32(..cell)) % 40 * ((1 << depth) / 41 + 1),
        // Flat, smooth, noisy and striped regions side by side.
        8 => match (x / 19 + y / 23) % 4 {
            0 => level,
            1 => x * x / 16 + y * slope_y + channel * y,
            2 => random.u32(..),
            _ => level * (y / 3),
        },
        // Channels that move together, as in a photograph.
        _ => {
            if channel == 0 {
                shared = random.u32(..noise);
            }
            level + x + y + shared + channel * 9 + random.u32(..2)
        }
    })
}

/// A side that is often tiny, or next to a multiple of the patch and strip sizes.
pub fn random_side(random: &mut Rng) -> u32 {
    match random.u32(..4) {
        0 => random.u32(1..6),
        1 => (16 << random.u32(..5)) + random.u32(..3) - 1,
        _ => random.u32(1..300),
    }
}

pub fn random_case(random: &mut Rng) -> (Image, Vec<u8>) {
    let (width, height) = (random_side(random), random_side(random));
    let pixel = random.choice(pixel_types()).unwrap();
    let image = random_image(random, width, height, pixel);
    let file = encode_everywhere(&image, &random_options(random));
    (image, file)
}

/// Encodes with the reference and with every instruction set, which must all give the same bytes.
pub fn encode_everywhere(image: &Image, options: &EncodeOptions) -> Vec<u8> {
    let mut levels = cpu_levels();
    let expected = levels.pop().unwrap().encode(image, options).unwrap();
    for level in levels {
        assert!(
            level.encode(image, options).unwrap() == expected,
            "{image:?} {options:?} {level:?}"
        );
    }
    expected
}

/// Decodes all files in one batch on every backend, and compares each with its source.
pub fn assert_decode_everywhere(cases: &[(Image, Vec<u8>)]) {
    let files: Vec<_> = cases.iter().map(|(_, file)| file).collect();
    for decoder in decoders() {
        let decoded = decoder.decode_batch(&files);
        assert_eq!(decoded.len(), cases.len());
        for (number, (decoded, (image, file))) in decoded.iter().zip(cases).enumerate() {
            let info = l3_codec::info(file);
            assert_eq!(decoded.as_ref(), Ok(image), "case {number} on {decoder}: {info:?}");
        }
    }
}

/// Decodes all files in one batch on every backend, and gives the results, which must be the same.
pub fn assert_same_results(files: &[Vec<u8>]) -> Vec<l3_codec::Result<Image>> {
    let decoders = decoders();
    let expected = decoders[0].decode_batch(files);
    for decoder in &decoders[1..] {
        for (number, result) in decoder.decode_batch(files).iter().enumerate() {
            let info = || l3_codec::info(&files[number]);
            assert_eq!(result, &expected[number], "file {number} on {decoder}: {:?}", info());
        }
    }
    expected
}

/// A file in pieces, following docs/format.md, to be altered and put together with valid checksums.
#[derive(Clone)]
pub struct Parts {
    /// The header's first 20 bytes.
    pub header: Vec<u8>,
    pub metadata: Vec<u8>,
    pub index: Vec<u8>,
    pub payload: Vec<u8>,
}

impl Parts {
    pub fn of(file: &[u8]) -> Self {
        let word = |at: usize| u32::from_le_bytes(file[at..at + 4].try_into().unwrap()) as usize;
        let (across, down) =
            (word(8).div_ceil(file[16].into()), word(12).div_ceil(file[17].into()));
        let pieces = [across * down, 1 + down, 2 + across * down][usize::from(file[5])];
        let (metadata, rest) = file[32..].split_at(word(20));
        let (index, rest) = rest.split_at(4 * (pieces + 1));
        Self {
            header: file[..20].to_vec(),
            metadata: metadata.to_vec(),
            index: index.to_vec(),
            payload: rest[..4 * word(24)].to_vec(),
        }
    }

    pub fn sealed(&self) -> Vec<u8> {
        let lengths =
            [self.metadata.len() as u32, self.payload.len() as u32 / 4].map(u32::to_le_bytes);
        let head = [&self.header[..], lengths.as_flattened()].concat();
        let checksum = crc32fast::hash(&[&head[..], &self.metadata].concat()).to_le_bytes();
        let body = [&self.index[..], &self.payload].concat();
        let sums: Vec<u8> =
            body.chunks(4096).flat_map(|block| crc32fast::hash(block).to_le_bytes()).collect();
        [&head[..], &checksum, &self.metadata, &body, &sums].concat()
    }
}

/// The GPU buffers that the library says it makes on this thread during `work`.
#[cfg(any(feature = "gpu", feature = "wgpu-30"))]
pub fn allocations_in(work: impl FnOnce()) -> usize {
    logged_in("allocating", work)
}

/// Counts the lines with this first word that the library logs on this thread during `work`.
#[cfg(any(feature = "gpu", feature = "wgpu-30"))]
pub fn logged_in(word: &str, work: impl FnOnce()) -> usize {
    use std::cell::RefCell;
    thread_local!(static LINES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) });
    struct Keeper;
    impl log::Log for Keeper {
        fn enabled(&self, metadata: &log::Metadata) -> bool {
            metadata.target().starts_with("l3_codec")
        }
        fn log(&self, record: &log::Record) {
            if self.enabled(record.metadata()) {
                LINES.with_borrow_mut(|lines| lines.push(record.args().to_string()));
            }
        }
        fn flush(&self) {}
    }
    // It fails only if another test has set it already.
    log::set_logger(&Keeper).ok();
    log::set_max_level(log::LevelFilter::Debug);
    LINES.take();
    work();
    LINES.take().iter().filter(|line| line.starts_with(word)).count()
}

/// Gives a listener for progress, and a function that tells the sum of what it got.
#[cfg(feature = "archive")]
pub fn counting_listener() -> (impl Fn(u64) -> std::ops::ControlFlow<()>, impl Fn() -> u64) {
    use std::sync::atomic::{AtomicU64, Ordering};
    let sum = std::sync::Arc::new(AtomicU64::new(0));
    let own = sum.clone();
    let listen = move |bytes| {
        own.fetch_add(bytes, Ordering::Relaxed);
        std::ops::ControlFlow::Continue(())
    };
    (listen, move || sum.load(Ordering::Relaxed))
}
