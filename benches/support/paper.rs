//! Repeats the comparisons that the L3 paper makes.

use crate::bench::images::{BenchImage, ImageBench, QUICK_MODES};
use crate::bench::peers::Peer;
use crate::common::{print, raw_bytes, tiled};
use anyhow::{Result, ensure};
use l3_codec::convert::{self, Format};
use l3_codec::gpu::GpuDecoder;
use l3_codec::{Backend, EncodeOptions, Image, Mode, PixelType};
use std::time::Instant;

/// The paper uses patches with this many pixels on each side for such images.
const SIDE: usize = 64;

pub fn run(gpu: Option<&GpuDecoder>, photos: &[BenchImage]) -> Result<()> {
    for (name, size) in [("HD", (1280, 720)), ("FHD", (1920, 1080)), ("UHD", (3840, 2160))] {
        let images = photos
            .iter()
            .map(|photo| tiled(&photo.image, (0, 0), size))
            .collect::<Result<Vec<_>>>()?;
        let bench = ImageBench { images: &images, batch: 16 };
        print(name, bench.peer_decode(Peer::Png)?);
        let Some(gpu) = gpu else { continue };
        for mode in QUICK_MODES {
            print(
                name,
                [bench.gpu_stream(
                    gpu,
                    &bench.encode_all(&EncodeOptions::default().mode(mode))?,
                    false,
                )?],
            );
        }
    }

    let bench = ImageBench { images: photos, batch: 16 };
    let paeth = &EncodeOptions::default().mode(Mode::Paeth);
    for cores in [1, 4, 16].into_iter().filter(|&cores| cores <= rayon::current_num_threads()) {
        rayon::ThreadPoolBuilder::new().num_threads(cores).build()?.install(|| {
            print("by cores", bench.peer_decode(Peer::Png)?);
            for backend in [Backend::Reference, Backend::Cpu] {
                print("by cores", bench.cpu(backend, paeth)?.into_iter().take(1));
            }
            if let Some(gpu) = gpu {
                print("by cores", [bench.gpu_stream(gpu, &bench.encode_all(paeth)?, false)?]);
            }
            anyhow::Ok(())
        })?;
    }

    let mut random = fastrand::Rng::with_seed(1);
    for (name, most) in [("random", 255), ("black", 0)] {
        let pixels: Vec<_> = (0..1920 * 1080 * 3).map(|_| random.u8(..=most)).collect();
        let (raw, image) = (pixels.len() as f64, Image::new(1920, 1080, PixelType::RGB8, pixels)?);
        print!(
            "{name:<20} png {:.4}",
            convert::write(&image, Format::Png)?.bytes.len() as f64 / raw
        );
        for mode in QUICK_MODES {
            let file = l3_codec::encode(&image, &EncodeOptions::default().mode(mode))?;
            ensure!(l3_codec::decode(&file)? == image, "an image came out wrong");
            print!("  {mode} {:.4}", file.len() as f64 / raw);
        }
        println!();
    }
    filter::<false>("original Paeth", photos)?;
    filter::<true>("custom Paeth", photos)
}

/// A patch's row, with a place for a neighbour at each end.
type Row = [u8; SIDE + 2];

/// PNG's filter needs the sample to the left, and the custom one only the row above.
#[inline(always)]
fn predict<const IS_CUSTOM: bool>(above: &Row, left: u8, x: usize) -> u8 {
    let [a, b, c] = if IS_CUSTOM {
        [above[x], above[x + 2], above[x + 1]]
    } else {
        [left, above[x + 1], above[x]]
    }
    .map(i16::from);
    let [to_a, to_b, to_c] = [b - c, a - c, a + b - 2 * c].map(i16::abs);
    (if to_a <= to_b && to_a <= to_c {
        a
    } else if to_b <= to_c {
        b
    } else {
        c
    }) as u8
}

fn padded(samples: &[u8; SIDE]) -> Row {
    let mut row = [samples[0]; SIDE + 2];
    row[1..=SIDE].copy_from_slice(samples);
    row[SIDE + 1] = samples[SIDE - 1];
    row
}

/// Prints the size that base-delta packing reaches after this filter, and the speed at which plain loops
/// undo the filter.
fn filter<const IS_CUSTOM: bool>(name: &str, photos: &[BenchImage]) -> Result<()> {
    let mut patches: Vec<[[u8; SIDE]; SIDE]> = Vec::with_capacity(raw_bytes(photos) / SIDE / SIDE);
    for BenchImage { image, .. } in photos {
        let (width, height) = (image.width() as usize, image.height() as usize);
        for (top, left) in (0..height / SIDE)
            .flat_map(|row| (0..width / SIDE).map(move |column| (row * SIDE, column * SIDE)))
        {
            let row = |y: usize, channel: usize| {
                std::array::from_fn(|x| {
                    image.pixels()[3 * ((top + y) * width + left + x) + channel]
                })
            };
            patches.extend((0..3).map(|channel| std::array::from_fn(|y| row(y, channel))));
        }
    }
    let (mut coded, mut bits) = (patches.clone(), 0);
    for (residuals, patch) in coded.iter_mut().zip(&patches) {
        for y in 0..SIDE {
            let (above, own) =
                (if y == 0 { [128; SIDE + 2] } else { padded(&patch[y - 1]) }, patch[y]);
            let left = |x: usize| if x == 0 { above[0] } else { own[x - 1] };
            residuals[y] = std::array::from_fn(|x| {
                own[x].wrapping_sub(predict::<IS_CUSTOM>(&above, left(x), x))
            });
            let signed = residuals[y].map(|residual| residual as i8);
            let range = signed
                .into_iter()
                .fold(i8::MIN, i8::max)
                .abs_diff(signed.into_iter().fold(i8::MAX, i8::min));
            bits += 12 + SIDE * (8 - range.leading_zeros() as usize);
        }
    }
    let (raw, mut times) = ((patches.len() * SIDE * SIDE) as f64, Vec::new());
    for _ in 0..5 {
        let (mut decoded, start) = (coded.clone(), Instant::now());
        for patch in &mut decoded {
            let mut above = [128; SIDE + 2];
            for row in patch {
                let mut left = above[0];
                for (x, sample) in row.iter_mut().enumerate() {
                    left = sample.wrapping_add(predict::<IS_CUSTOM>(&above, left, x));
                    *sample = left;
                }
                above = padded(row);
            }
        }
        times.push(start.elapsed());
        ensure!(decoded == patches, "a patch came out wrong");
    }
    times.sort();
    println!(
        "{name:<20} size {:.4}, undone at {:.3} GB/s",
        bits as f64 / 8.0 / raw,
        raw / times[2].as_secs_f64() / 1e9
    );
    Ok(())
}
