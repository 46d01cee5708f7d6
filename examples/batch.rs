//! Decodes random crops and flips to a normalised `[N, 3, 224, 224]` tensor of halves, on the GPU
//! and on the CPU, and checks that both hold the same bytes.
//!
//! `cargo run --release --example batch [FILE.l3...]`

#[path = "support/scene.rs"]
mod scene;

use anyhow::{Context, Result};
use l3_codec::gpu::{GpuDecoder, Target, wgpu};
use l3_codec::{Backend, Channels, Decoder, Element, Layout, View};
use wgpu::BufferUsages as Usage;

const BATCH: usize = 32;
const SIDE: u32 = 224;

fn main() -> Result<()> {
    let mut files = Vec::new();
    for path in std::env::args_os().skip(1) {
        let name = path.display().to_string();
        files.push((std::fs::read(&path).context(name.clone())?, name));
    }
    if files.is_empty() {
        let file = l3_codec::encode(&scene::generate(1920, 1080), &Default::default())?;
        files.push((file, "the generated image".into()));
    }

    let layout = Layout::new(SIDE, SIDE, Channels::Rgb, Element::F16)
        .planar(true)
        .normalize(&[0.485, 0.456, 0.406], &[0.229, 0.224, 0.225]);
    let mut views = Vec::new();
    for (file, name) in files.iter().cycle().take(BATCH) {
        // An image that is smaller than the crop is padded.
        let info = l3_codec::info(file).context(name.clone())?;
        let [x, y] = [info.width, info.height]
            .map(|side| fastrand::u32(..=side.saturating_sub(SIDE)) as i32);
        views.push(View::new(file).crop(x, y, SIDE, SIDE).flip(fastrand::bool()));
    }

    let gpu = GpuDecoder::new()?;
    let size = layout.bytes_for(BATCH)?;
    let buffer = |usage| {
        gpu.device().create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size,
            usage,
            mapped_at_creation: false,
        })
    };
    let tensor = buffer(Usage::STORAGE | Usage::COPY_SRC);
    let mut encoder = gpu.device().create_command_encoder(&Default::default());
    let status = gpu.record(&mut encoder, &views, &Target::buffer(&tensor, 0, &layout)?)?;

    // A model would read `tensor` here. This reads it back.
    let download = buffer(Usage::MAP_READ | Usage::COPY_DST);
    encoder.copy_buffer_to_buffer(&tensor, 0, &download, 0, None);
    encoder.map_buffer_on_submit(&download, wgpu::MapMode::Read, .., drop);
    gpu.queue().submit([encoder.finish()]);
    gpu.device().poll(wgpu::PollType::wait_indefinitely())?;
    for (result, (_, name)) in status.wait().into_iter().zip(files.iter().cycle()) {
        result.context(name.clone())?;
    }

    let mut on_cpu = vec![0; size as usize];
    for result in Decoder::new(Backend::Cpu)?.decode_batch_into(&views, &layout, &mut on_cpu)? {
        result?;
    }
    anyhow::ensure!(*download.get_mapped_range(..)? == *on_cpu, "the GPU and the CPU differ");
    println!("a [{BATCH}, 3, {SIDE}, {SIDE}] f16 tensor, the same on {gpu} as on the CPU");
    Ok(())
}
