//! Measures `learned` mode, beside libjxl.

use crate::bench::images::{BenchImage, ImageBench};
use crate::bench::measurement::Measurement;
use crate::common::print;
use crate::libraries::JPEG_XL;
use crate::targets::Output;
use crate::{PHOTO_BATCH, corpus_folder};
use anyhow::{Result, ensure};
use l3_codec::gpu::GpuDecoder;
use l3_codec::{Backend, Decoder, EncodeOptions, Fit, Mode};

fn at_effort(effort: u8) -> EncodeOptions {
    EncodeOptions::default().mode(Mode::Learned).effort(effort)
}

/// Measures the kernels for each size of network, and for the default one also other outputs and a stream.
pub fn on_gpu(gpu: &GpuDecoder, images: &[BenchImage]) -> Result<()> {
    let bench = ImageBench { images, batch: PHOTO_BATCH };
    for effort in [5, 6, 8] {
        let (name, files) = (format!("effort {effort}"), bench.encode_all(&at_effort(effort))?);
        for batch in [PHOTO_BATCH, 1] {
            print(&name, [ImageBench { images, batch }.gpu_resident(gpu, &files)?]);
        }
        if effort == 5 {
            print(&name, [bench.gpu_stream(gpu, &files, false)?]);
            for output in [Output::PlanarF16, Output::CropsF16, Output::Texture] {
                print(&format!("{output:?}"), [bench.gpu_output(gpu, &files, output)?]);
            }
        }
    }
    Ok(())
}

/// Measures encoding with a network that is given. The images are copies of one photo, which that network suits.
pub fn reused(gpu: Option<&GpuDecoder>, photo: &BenchImage) -> Result<()> {
    let bench = ImageBench { images: std::slice::from_ref(photo), batch: 16 };
    let fit = Fit::new(std::slice::from_ref(&photo.image), &at_effort(5))?;
    let files = bench.encode_all(&at_effort(5).reuse(&fit))?;
    ensure!(l3_codec::decode(&files[0])? == photo.image, "the photo came out wrong");
    for backend in [Some(Backend::Cpu), gpu.map(|_| Backend::Gpu)].into_iter().flatten() {
        let options = at_effort(5).reuse(&fit.clone().backend(backend)?);
        let timing = bench.on_threads(
            |_| Ok(l3_codec::encode(&photo.image, &options)?),
            |_, file| Ok(file == files[0]),
        )?;
        let measurement = bench.measurement("learned", "encode, with the check", &files, timing);
        print("reused fit", [Measurement { backend, ..measurement }]);
    }
    if let Some(gpu) = gpu {
        print("reused fit", bench.gpu_encode(gpu, &at_effort(5).reuse(&fit), false)?);
    }
    Ok(())
}

/// Measures the default effort on one core and on all, and then libjxl.
pub fn on_cpu(images: &[BenchImage]) -> Result<Vec<Measurement>> {
    let bench = ImageBench { images, batch: PHOTO_BATCH };
    let one_core = rayon::ThreadPoolBuilder::new().num_threads(1).build()?;
    let decoder = Decoder::new(Backend::Cpu)?;
    let (files, encode) = one_core.install(|| bench.encode_once(&at_effort(5)))?;
    let decode = || bench.cpu_decode(&decoder, &files);
    let ours = [encode, one_core.install(decode)?, decode()?];
    Ok(ours.into_iter().chain(JPEG_XL.measure("photos", images)?).collect())
}

/// Prints each folder's size at some efforts, with the time that all cores took, and libjxl's size.
pub fn sizes(efforts: &[u8], folders: &[&str], has_peer: bool) -> Result<()> {
    for folder in folders {
        let images = corpus_folder(folder)?;
        if images.is_empty() {
            println!("{folder:<7} skipped: L3_CORPUS is not set");
            continue;
        }
        for &effort in efforts {
            let (files, encode) =
                ImageBench { images: &images, batch: 1 }.encode_once(&at_effort(effort))?;
            for (file, input) in files.iter().zip(&images) {
                ensure!(l3_codec::decode(file)? == input.image, "an image came out wrong");
            }
            println!(
                "{folder:<7} effort {effort}  size {:.4}  {:.1} s",
                encode.size, encode.seconds
            );
        }
        if has_peer && let Some(encode) = JPEG_XL.measure(folder, &images)?.first() {
            println!(
                "{folder:<7} jxl       size {:.4}  {:.1} s on one core",
                encode.size, encode.seconds
            );
        }
    }
    Ok(())
}
