//! Files that are opened once, and read a range at a time.

use crate::raster_oracle::*;
use crate::support::*;
use fastrand::Rng;
use l3_codec::{
    Channels, Element, EncodeOptions, ErrorKind, Layout, Limits, Mode, PixelType, Raster,
    RasterSpec, ReadAt, Reader, View,
};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Counts the bytes that are read of a file, and fails to read any from `fails_at` on.
struct Counted {
    file: Vec<u8>,
    read: AtomicUsize,
    fails_at: u64,
}

impl Counted {
    fn new(file: Vec<u8>) -> Self {
        Self { file, read: AtomicUsize::new(0), fails_at: u64::MAX }
    }

    fn bytes_read_in(&self, work: impl FnOnce()) -> usize {
        self.read.store(0, Ordering::Relaxed);
        work();
        self.read.load(Ordering::Relaxed)
    }
}

impl ReadAt for Counted {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn read_exact_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        if offset + bytes.len() as u64 > self.fails_at {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.read.fetch_add(bytes.len(), Ordering::Relaxed);
        self.file.read_exact_at(offset, bytes)
    }
}

#[test]
fn a_reader_gives_the_same_crops_as_the_bytes_do() {
    let mut random = Rng::with_seed(210);
    for _ in 0..100 {
        let (image, file) = random_case(&mut random);
        let reader = Reader::open(&file).unwrap();
        let (x, y) = (random.u32(..image.width()), random.u32(..image.height()));
        let (width, height) =
            (random.u32(1..=image.width() - x), random.u32(1..=image.height() - y));
        let expected = decoders()[0].decode_crop(&file, x, y, width, height).map(Raster::from);
        let view = View::new(&reader).crop(x as i32, y as i32, width, height);
        for decoder in decoders() {
            assert_eq!(decoder.decode_raster(view), expected, "{image:?} on {decoder}");
        }
    }
}

#[test]
fn damage_behind_the_checksums_gets_one_result_from_a_reader() {
    let mut random = Rng::with_seed(211);
    let mut refused = 0;
    for _ in 0..60 {
        let image = random_image(&mut random, 200, 100, PixelType::RGB8);
        let mut parts = Parts::of(&l3_codec::encode(&image, &random_options(&mut random)).unwrap());
        for _ in 0..3 {
            let at = random.usize(..parts.payload.len());
            parts.payload[at] = random.u8(..);
        }
        let reader = Reader::open(parts.sealed()).unwrap();
        let view = View::new(&reader).crop(random.i32(0..80), random.i32(0..40), 119, 60);
        let expected = decoders()[0].decode_raster(view);
        refused += usize::from(expected.is_err());
        for decoder in decoders() {
            assert_eq!(decoder.decode_raster(view), expected, "on {decoder}");
        }
    }
    assert!(refused > 0);
}

#[test]
fn a_tile_reads_little_more_than_its_own_patches() {
    let mut random = Rng::with_seed(212);
    let image = image_from(8192, 512, PixelType::GRAY8, |_, _, _| random.u32(..));
    for mode in [Mode::Dense, Mode::Paeth] {
        let file =
            Counted::new(l3_codec::encode(&image, &EncodeOptions::default().mode(mode)).unwrap());
        assert!(file.bytes_read_in(|| drop(Reader::open(&file).unwrap())) <= 64);
        let reader = Reader::open(&file).unwrap();
        let tile = |x| {
            let view = View::new(&reader).crop(x, 128, 256, 256);
            file.bytes_read_in(|| drop(decoders()[1].decode_raster(view).unwrap()))
        };
        // The first tile also reads the tables of its rows.
        assert!(tile(1024) < 3 * 256 * 256, "{mode}");
        assert!(tile(4096) < 2 * 256 * 256, "{mode}");
    }
}

#[test]
fn a_choice_of_bands_and_pages_reads_only_those() {
    let mut spec = RasterSpec::new(128, 128, 12, Element::U16);
    spec.pages = 4;
    let mut random = Rng::with_seed(213);
    let samples = (0..spec.decoded_bytes()).map(|_| random.u8(..)).collect();
    let file = Counted::new(in_strips(&Raster::new(spec, samples).unwrap(), &Default::default()));
    let layout = Layout::new(128, 128, Channels::Bands(2), Element::U16).bands(&[8, 6]);
    for decoder in decoders() {
        let views = [View::new(Reader::open(&file).unwrap()).page(2)];
        let read = file.bytes_read_in(|| {
            let results = decoder.decode_batch_into(&views, &layout, &mut vec![0; 128 * 128 * 4]);
            assert_eq!(results, Ok(vec![Ok(())]));
        });
        // One of four groups, in one of four pages, is a sixteenth of the file.
        assert!(read < file.file.len() / 10, "{read} bytes on {decoder}");
    }
}

#[test]
fn the_header_alone_gives_the_info_and_the_length() {
    let mut random = Rng::with_seed(214);
    for (element, head_bytes) in [(Element::U8, 32), (Element::F64, 48)] {
        let raster = random_raster(&mut random, RasterSpec::new(99, 70, 3, element));
        let file = in_strips(&raster, &Default::default());
        let info = l3_codec::info_from_header(&file[..head_bytes]).unwrap();
        assert_eq!((info.coded_bytes, &info.spec()), (file.len() as u64, raster.spec()));
        assert!(l3_codec::info_from_header(&file[..head_bytes - 1]).is_err());
        assert!(Reader::open(&file[..file.len() - 1]).is_err());
    }
}

#[test]
fn limits_apply_to_what_is_decoded() {
    let image = random_image(&mut Rng::with_seed(215), 300, 200, PixelType::RGB8);
    let file = l3_codec::encode(&image, &Default::default()).unwrap();
    let decoder = l3_codec::testing::cpu_levels()[0].decoder();
    let decoder = decoder.with_limits(Limits::default().max_pixels(100));
    let view = View::new(&file);
    assert!(decoder.decode_raster(view.crop(250, 150, 10, 10)).is_ok());
    for view in [view, view.crop(250, 150, 10, 11)] {
        assert_eq!(decoder.decode_raster(view).unwrap_err().kind(), ErrorKind::TooLarge);
    }
}

#[test]
fn a_failed_read_is_reported_as_that_and_not_as_damage() {
    let image = random_image(&mut Rng::with_seed(216), 300, 200, PixelType::RGB8);
    let file = l3_codec::encode(&image, &Default::default()).unwrap();
    let reader = Reader::open(Counted { fails_at: 40, ..Counted::new(file) }).unwrap();
    for decoder in decoders() {
        assert_eq!(decoder.decode_raster(View::new(&reader)).unwrap_err().kind(), ErrorKind::Io);
    }
}
