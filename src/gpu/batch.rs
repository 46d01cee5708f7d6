//! Runs a plan's passes, to GPU buffers or through them to host memory.

use super::pass::{UploadedPass, verdict};
use super::plan::{Budget, Pass, Placement, Plan};
use super::submit::Download;
use super::upload::COPY_PIECE;
use super::{GpuDecoder, GpuImage};
use crate::cpu;
use crate::format::{CodedImage, Error, Image, Limits, Result, word_at, zeroed_bytes};
use rayon::prelude::*;
use wgpu::BufferUsages as Usage;

/// The most that one pass binds. It keeps byte offsets within 32 bits and dispatches short.
const LARGEST_PASS: u64 = 1 << 30;
/// The same on the way to host memory, where it bounds the GPU memory that a call holds.
const LARGEST_HOST_PASS: u64 = 128 << 20;

pub(super) fn open_all<'a>(
    files: &'a [impl AsRef<[u8]> + Sync],
    limits: &Limits,
) -> Vec<Result<CodedImage<'a>>> {
    let open = |file: &'a [u8]| match file.starts_with(&crate::lll::MAGIC) {
        true => Err(super::gpu_error("LLL. files decode only on the CPU")),
        false => cpu::open(file, limits),
    };
    files.par_iter().map(|file| open(file.as_ref())).collect()
}

fn pixel_buffer(gpu: &GpuDecoder, size: u64) -> wgpu::Buffer {
    gpu.link.buffer("l3 pixels", size, Usage::STORAGE | Usage::COPY_SRC)
}

/// Keeps an image's first failure.
fn fail<T>(result: &mut Result<T>, error: Error) {
    if result.is_ok() {
        *result = Err(error);
    }
}

/// A batch whose coded bytes and output buffers are on the GPU.
pub(crate) struct ResidentBatch {
    passes: Vec<UploadedPass>,
    /// For each pass, the image that each of its bands belongs to.
    owners: Vec<Vec<usize>>,
    images: Vec<Result<GpuImage>>,
}

impl ResidentBatch {
    pub async fn upload(gpu: &GpuDecoder, files: &[impl AsRef<[u8]> + Sync]) -> Self {
        let batch = open_all(files, &gpu.limits);
        let binding = gpu.link.binding_limit().min(LARGEST_PASS);
        let budget = Budget { binding, buffer: gpu.link.device.limits().max_buffer_size };
        let plan = Plan::new(&batch, budget);
        let upload = || {
            let buffers: Vec<_> =
                plan.buffer_sizes.iter().map(|&size| pixel_buffer(gpu, size)).collect();
            let passes = (plan.passes.iter())
                .map(|pass| UploadedPass::new(gpu, pass, &buffers[pass.buffer], pass.window.start));
            Ok((passes.collect::<Result<Vec<_>>>()?, buffers))
        };
        let uploaded = gpu.link.checked(upload).await;
        let image = |(coded, placement): (&Result<CodedImage>, &Result<Placement>)| {
            let Placement { buffer, offset } = placement.clone()?;
            let (_, buffers) = uploaded.as_ref().map_err(Error::clone)?;
            let info = coded.as_ref().map_err(Error::clone)?.info();
            Ok(GpuImage { buffer: buffers[buffer].clone(), offset, info })
        };
        let images = batch.iter().zip(&plan.placements).map(image).collect();
        let owners = |pass: &Pass| pass.bands.iter().map(|band| band.image).collect();
        Self {
            passes: uploaded.map(|(passes, _)| passes).unwrap_or_default(),
            owners: plan.passes.iter().map(owners).collect(),
            images,
        }
    }

    pub fn record(&self, compute: &mut wgpu::ComputePass) {
        self.passes.iter().for_each(|pass| pass.record(compute));
    }

    pub async fn decode(mut self, gpu: &GpuDecoder) -> Vec<Result<GpuImage>> {
        let record = |encoder: &mut wgpu::CommandEncoder| {
            self.record(&mut encoder.begin_compute_pass(&Default::default()));
            Ok(self.passes.iter().map(|pass| Download::whole(&pass.status)).collect())
        };
        match gpu.link.run(record).await {
            Ok(statuses) => {
                for (owners, status) in self.owners.iter().zip(statuses) {
                    for (band, &image) in owners.iter().enumerate() {
                        if let Err(error) = verdict(word_at(&status, 4 * band)) {
                            fail(&mut self.images[image], error);
                        }
                    }
                }
            }
            Err(error) => self.images.iter_mut().for_each(|image| fail(image, error.clone())),
        }
        self.images
    }
}

pub(super) async fn decode_to_host(
    gpu: &GpuDecoder,
    batch: &[Result<CodedImage<'_>>],
) -> Vec<Result<Image>> {
    // Each pass gets a buffer for just its window, so the buffer that the plan lays out is never made.
    let budget =
        Budget { binding: gpu.link.binding_limit().min(LARGEST_HOST_PASS), buffer: u64::MAX };
    let plan = Plan::new(batch, budget);
    let mut images: Vec<Result<(&CodedImage, Vec<u8>)>> = (batch.iter().zip(&plan.placements))
        .map(|(coded, placement)| {
            let coded = placement.as_ref().and(coded.as_ref()).map_err(Error::clone)?;
            Ok((coded, zeroed_bytes(coded.header.image_bytes())?))
        })
        .collect();

    for pass in &plan.passes {
        let record = |encoder: &mut wgpu::CommandEncoder| {
            let output = pixel_buffer(gpu, pass.window.end - pass.window.start);
            let uploaded = UploadedPass::new(gpu, pass, &output, 0)?;
            uploaded.record(&mut encoder.begin_compute_pass(&Default::default()));
            Ok(vec![Download::whole(&uploaded.status), Download::whole(&output)])
        };
        let views = gpu.link.run(record).await;
        for (number, band) in pass.bands.iter().enumerate() {
            let mut receive = || {
                let views = views.as_ref().map_err(Error::clone)?;
                verdict(word_at(&views[0], 4 * number))?;
                if let Ok((_, pixels)) = &mut images[band.image] {
                    let destination = &mut pixels[band.image_bytes()];
                    let at = (band.pixels_at - pass.window.start) as usize;
                    let source = views[1][at..at + destination.len()].par_chunks(COPY_PIECE);
                    (destination.par_chunks_mut(COPY_PIECE).zip(source))
                        .for_each(|(destination, source)| destination.copy_from_slice(source));
                }
                Ok(())
            };
            if let Err(error) = receive() {
                fail(&mut images[band.image], error);
            }
        }
    }
    let finish = |(coded, pixels): (&CodedImage, _)| coded.image_from(pixels);
    images.into_iter().map(|image| image.and_then(finish)).collect()
}
