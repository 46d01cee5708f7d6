//! Keeps a bf16 matrix compressed on the GPU, and multiplies by it in a shader of the application's own.
//!
//! `cargo run --release --example matvec`

use anyhow::{Result, ensure};
use half::bf16;
use l3_codec::gpu::GpuDecoder;
use l3_codec::tensor::{self, DType};
use wgpu::BufferUsages as Usage;
use wgpu::util::{BufferInitDescriptor, DeviceExt};

const ROWS: usize = 4096;
const COLUMNS: usize = 2048;
/// A block has this many streams.
const STREAMS: usize = 8;

fn main() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut bell = || (0..4).map(|_| random.f32() - 0.5).sum::<f32>();
    let matrix: Vec<bf16> = (0..ROWS * COLUMNS).map(|_| bf16::from_f32(bell())).collect();
    let vector: Vec<f32> = (0..COLUMNS).map(|_| bell()).collect();

    let gpu = GpuDecoder::new()?;
    let raw: Vec<u8> = matrix.iter().flat_map(|weight| weight.to_le_bytes()).collect();
    let coded = tensor::encode(&raw, DType::BF16)?;
    // The array is alone in its buffer, so it starts at word 0.
    let resident = gpu.upload_arrays(&[&coded]).remove(0)?;
    println!("{gpu} holds the {} bytes of a {ROWS}x{COLUMNS} matrix in {}", raw.len(), coded.len());

    let device = gpu.device();
    let source =
        wgpu::ShaderSource::Wgsl((tensor::wgsl(DType::BF16) + include_str!("matvec.wgsl")).into());
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let buffer = |numbers: &[f32], usage| {
        device.create_buffer_init(&BufferInitDescriptor {
            label: None,
            contents: bytemuck::cast_slice(numbers),
            usage,
        })
    };
    let evens_first =
        vector.chunks(8).flat_map(|eight| [0, 2, 4, 6, 1, 3, 5, 7].map(|at| eight[at]));
    let factors = buffer(&evens_first.collect::<Vec<_>>(), Usage::STORAGE);
    let zeros = vec![0.0; ROWS * STREAMS];
    let sums = buffer(&zeros, Usage::STORAGE | Usage::COPY_SRC);
    let copy = buffer(&zeros, Usage::MAP_READ | Usage::COPY_DST);
    let entries = [(0, resident.buffer()), (1, &factors), (2, &sums)].map(|(binding, buffer)| {
        wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() }
    });
    let layout = &pipeline.get_bind_group_layout(0);
    let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout,
        entries: &entries,
    });

    let mut encoder = device.create_command_encoder(&Default::default());
    let mut pass = encoder.begin_compute_pass(&Default::default());
    pass.set_pipeline(&pipeline);
    pass.set_bind_group(0, &group, &[]);
    // Each stream, which has 1,024 elements, gets one invocation.
    pass.dispatch_workgroups((ROWS * COLUMNS / 1024).div_ceil(256) as u32, 1, 1);
    drop(pass);
    encoder.copy_buffer_to_buffer(&sums, 0, &copy, 0, copy.size());
    encoder.map_buffer_on_submit(&copy, wgpu::MapMode::Read, .., drop);
    gpu.queue().submit([encoder.finish()]);
    device.poll(wgpu::PollType::wait_indefinitely())?;

    let sums: Vec<f32> = bytemuck::pod_collect_to_vec(&copy.get_mapped_range(..)?);
    for (row, sums) in matrix.chunks(COLUMNS).zip(sums.chunks(STREAMS)) {
        let expected: f32 =
            row.iter().zip(&vector).map(|(weight, factor)| weight.to_f32() * factor).sum();
        // The GPU adds the terms in another order, so the sums may differ a little.
        ensure!((sums.iter().sum::<f32>() - expected).abs() < 1e-3, "a row came out wrong");
    }
    println!("all {ROWS} products agree with the CPU's");
    Ok(())
}
