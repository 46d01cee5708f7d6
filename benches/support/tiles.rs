//! Measures what tiles cost in a huge file, beside what they cost in a small one.

use crate::bench::gpu_clock::new_buffer;
use crate::bench::images::QUICK_MODES;
use crate::bench::measurement::median;
use anyhow::{Result, ensure};
use l3_codec::gpu::{GpuDecoder, Target};
use l3_codec::{
    Backend, Channels, Decoder, Element, EncodeOptions, Image, Layout, RasterSpec, Reader,
    RowPosition, RowSource, View, instrument,
};
use std::fs::File;
use std::time::Instant;

const TILE: u32 = 256;
const TILES: usize = 64;
/// The small file has exactly one batch of tiles.
const SMALL: u32 = 2048;
const HUGE: u32 = 32768;
const ROUNDS: usize = 31;

/// A square that is filled with copies of a photograph.
struct Repeated<'a> {
    photo: &'a Image,
    spec: RasterSpec,
}

/// Fills a row with a photograph's pixels from this column and row on, and starts again at its edges.
fn fill_row(photo: &Image, x: u32, y: u32, row: &mut [u8]) {
    let row_bytes = 3 * photo.width() as usize;
    let source = &photo.pixels()[(y % photo.height()) as usize * row_bytes..][..row_bytes];
    let bytes = source.iter().cycle().skip(3 * (x % photo.width()) as usize);
    row.iter_mut().zip(bytes).for_each(|(byte, &sample)| *byte = sample);
}

impl RowSource for Repeated<'_> {
    fn spec(&self) -> &RasterSpec {
        &self.spec
    }

    fn read_rows(&mut self, first: RowPosition, samples: &mut [u8]) -> l3_codec::Result<()> {
        for (y, row) in (first.row..).zip(samples.chunks_mut(3 * self.spec.width as usize)) {
            fill_row(self.photo, 0, y, row);
        }
        Ok(())
    }
}

/// Gives the seconds that a batch of tiles takes, and the tiles' pixels.
fn decode(gpu: Option<&GpuDecoder>, views: &[View<&Reader>]) -> Result<(f64, Vec<u8>)> {
    let layout = Layout::new(TILE, TILE, Channels::Rgb, Element::U8);
    let bytes = layout.bytes_for(views.len())?;
    let Some(gpu) = gpu else {
        let (decoder, mut pixels) = (Decoder::new(Backend::Cpu)?, vec![1; bytes as usize]);
        let started = Instant::now();
        let results = decoder.decode_batch_into(views, &layout, &mut pixels)?;
        let seconds = started.elapsed().as_secs_f64();
        results.into_iter().collect::<l3_codec::Result<()>>()?;
        return Ok((seconds, pixels));
    };
    let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC;
    let buffer = new_buffer(gpu, bytes, usage)?;
    let target = Target::buffer(&buffer, 0, &layout)?;
    let started = Instant::now();
    let status = instrument::submit(gpu, |commands| gpu.record(commands, views, &target))??;
    status.wait().into_iter().collect::<l3_codec::Result<()>>()?;
    let seconds = started.elapsed().as_secs_f64();
    Ok((seconds, instrument::download(gpu, &buffer, 0..bytes)?.to_vec()))
}

/// Decodes a batch of tiles from random places, checks them, and gives the seconds that they took.
fn time_batch(
    gpu: Option<&GpuDecoder>,
    reader: &Reader,
    photo: &Image,
    seed: usize,
) -> Result<f64> {
    let (mut random, across) = (fastrand::Rng::with_seed(seed as u64), reader.info().width / TILE);
    let corners: Vec<_> =
        (0..TILES).map(|_| [(); 2].map(|()| TILE * random.u32(..across))).collect();
    let view = |&[x, y]: &[u32; 2]| View::new(reader).crop(x as i32, y as i32, TILE, TILE);
    let (seconds, pixels) = decode(gpu, &Vec::from_iter(corners.iter().map(view)))?;
    let mut expected = vec![0; 3 * TILE as usize];
    let places = corners.iter().flat_map(|&[x, y]| (y..y + TILE).map(move |y| (x, y)));
    for ((x, y), row) in places.zip(pixels.chunks(expected.len())) {
        fill_row(photo, x, y, &mut expected);
        ensure!(row == expected, "a tile came out wrong");
    }
    Ok(seconds)
}

pub fn run(gpu: Option<&GpuDecoder>, photo: &Image) -> Result<()> {
    println!("{TILES} tiles of {TILE}x{TILE}, in ms, from {SMALL}x{SMALL} and from {HUGE}x{HUGE}:");
    for mode in QUICK_MODES {
        let mut files = Vec::<File>::new();
        for side in [SMALL, HUGE] {
            let mut source = Repeated { photo, spec: RasterSpec::new(side, side, 3, Element::U8) };
            let file = files.push_mut(tempfile::tempfile()?);
            l3_codec::encode_rows(&mut source, &EncodeOptions::default().mode(mode), file)?;
        }
        for gpu in [None].into_iter().chain(gpu.map(Some)) {
            for (name, is_fresh) in [("first batch", true), ("later batches", false)] {
                let kept = [Reader::open(&files[0])?, Reader::open(&files[1])?];
                let mut times = [Vec::new(), Vec::new()];
                for (round, which) in (0..ROUNDS).flat_map(|round| [(round, 0), (round, 1)]) {
                    let reader =
                        if is_fresh { Reader::open(&files[which])? } else { kept[which].clone() };
                    times[which].push(1e3 * time_batch(gpu, &reader, photo, round)?);
                }
                let [small, huge] = times.map(median);
                let backend = if gpu.is_some() { "GPU" } else { "CPU" };
                let ratio = huge / small;
                println!("{mode:<6} {backend} {name:<14} {small:7.2} {huge:7.2}  {ratio:.2} times");
            }
        }
    }
    Ok(())
}
