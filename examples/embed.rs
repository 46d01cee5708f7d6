//! Decodes on the application's own device, and runs its compute pass on the pixels in the same
//! submission. The pass finds the mean colour.
//!
//! `cargo run --release --example embed [FILE.l3]`

#[path = "support/scene.rs"]
mod scene;

use anyhow::{Context, Result};
use l3_codec::gpu::{GpuDecoder, Target, wgpu};
use l3_codec::{Channels, Element, Layout, View};
use wgpu::BufferUsages as Usage;

const SUM_ROWS: &str = "
@group(0) @binding(0) var<storage, read> pixels: array<vec2<u32>>;
@group(0) @binding(1) var<storage, read_write> sums: array<vec4<f32>>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < arrayLength(&sums) {
        let width = arrayLength(&pixels) / arrayLength(&sums);
        for (var x = 0u; x < width; x++) {
            let pixel = pixels[id.x * width + x];
            sums[id.x] += vec4(unpack2x16unorm(pixel.x), unpack2x16unorm(pixel.y));
        }
    }
}";

fn main() -> Result<()> {
    let Some(path) = std::env::args_os().nth(1) else {
        return run(&l3_codec::encode(&scene::generate(1920, 1080), &Default::default())?);
    };
    let read_and_run = || run(&std::fs::read(&path)?);
    read_and_run().with_context(|| path.display().to_string())
}

fn run(file: &[u8]) -> Result<()> {
    // The application already has a device. It needs only the default limits, and no features.
    let instance =
        wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    let buffer = |size, usage| {
        device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size,
            usage,
            mapped_at_creation: false,
        })
    };

    // Any image becomes RGBA16, gray and palette ones too.
    let l3_codec::Info { width, height, .. } = l3_codec::info(file)?;
    let layout = Layout::new(width, height, Channels::Rgba, Element::U16);
    let bytes = layout.bytes_for(1)?;
    anyhow::ensure!(
        bytes <= device.limits().max_storage_buffer_binding_size,
        "too large for one binding"
    );
    let pixels = buffer(bytes, Usage::STORAGE);
    let decoder = GpuDecoder::from_device(device.clone(), queue.clone());
    let mut encoder = device.create_command_encoder(&Default::default());
    let status =
        decoder.record(&mut encoder, &[View::new(file)], &Target::buffer(&pixels, 0, &layout)?)?;

    // The application's pass follows in the same encoder.
    let sums = buffer(16 * u64::from(height), Usage::STORAGE | Usage::COPY_SRC);
    let source = wgpu::ShaderSource::Wgsl(SUM_ROWS.into());
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let entries = &[(0, &pixels), (1, &sums)].map(|(binding, buffer)| wgpu::BindGroupEntry {
        binding,
        resource: buffer.as_entire_binding(),
    });
    let layout = &pipeline.get_bind_group_layout(0);
    let bind_group =
        device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries });
    let mut pass = encoder.begin_compute_pass(&Default::default());
    pass.set_pipeline(&pipeline);
    pass.set_bind_group(0, &bind_group, &[]);
    pass.dispatch_workgroups(height.div_ceil(64), 1, 1);
    drop(pass);

    let download = buffer(sums.size(), Usage::MAP_READ | Usage::COPY_DST);
    encoder.copy_buffer_to_buffer(&sums, 0, &download, 0, None);
    encoder.map_buffer_on_submit(&download, wgpu::MapMode::Read, .., drop);
    queue.submit([encoder.finish()]);
    device.poll(wgpu::PollType::wait_indefinitely())?;
    status.wait().remove(0)?;

    let rows: Vec<[f32; 4]> = bytemuck::pod_collect_to_vec(&download.get_mapped_range(..)?);
    let mean =
        |channel: usize| rows.iter().map(|row| row[channel]).sum::<f32>() / (width * height) as f32;
    println!("{width}x{height} on {decoder}: mean RGBA {:.3?}", [0, 1, 2, 3].map(mean));
    Ok(())
}
