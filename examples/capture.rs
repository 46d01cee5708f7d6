//! Renders frames, encodes each on the GPU within its own submission, and saves them on another thread. Then it plays
//! them back into a texture. To watch them, give the folder to the example `viewer`.
//!
//! `cargo run --release --example capture FOLDER`

use anyhow::{Context, Result, ensure};
use l3_codec::gpu::{Frame, GpuDecoder, GpuEncoder, PendingFile, Target, wgpu};
use l3_codec::{EncodeOptions, View};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Instant;
use wgpu::{TextureFormat as Format, TextureUsages as Usage};

const FRAMES: u32 = 30;
/// Rendering waits if this many frames are queued for the thread that saves them.
const QUEUED: usize = 3;

/// One triangle covers the frame with rings. The number of the instance serves as the time.
const RINGS: &str = "
struct Corner {
    @builtin(position) position: vec4<f32>,
    @location(0) time: f32,
}

@vertex
fn corner(@builtin(vertex_index) number: u32, @builtin(instance_index) frame: u32) -> Corner {
    return Corner(vec4(f32(number % 2u) * 4.0 - 1.0, f32(number / 2u) * 4.0 - 1.0, 0.0, 1.0), f32(frame) * 0.21);
}

@fragment
fn pixel(at: Corner) -> @location(0) vec4<f32> {
    let phase = distance(at.position.xy, vec2(640.0, 360.0)) / 40.0 - at.time;
    return vec4(0.5 + 0.45 * sin(phase + vec3(0.0, 2.0, 4.0)), 1.0);
}";

#[derive(clap::Parser)]
struct Arguments {
    /// A new folder for the frames.
    folder: PathBuf,
}

fn main() -> Result<()> {
    let Arguments { folder } = clap::Parser::parse();
    std::fs::create_dir(&folder).with_context(|| folder.display().to_string())?;
    let instance =
        wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    let encoder = GpuEncoder::from_device(device.clone(), queue.clone());
    let path_of = |number: u32| folder.join(format!("{number:04}.l3"));
    let paths: Vec<_> = (0..FRAMES).map(path_of).collect();
    capture(&device, &queue, &encoder, &paths)?;
    play(&GpuDecoder::from_device(device, queue), &encoder, &paths)
}

fn new_texture(device: &wgpu::Device, usage: Usage) -> wgpu::Texture {
    device.create_texture(&wgpu::TextureDescriptor {
        label: None,
        size: wgpu::Extent3d { width: 1280, height: 720, depth_or_array_layers: 1 },
        mip_level_count: 1,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format: Format::Rgba8Unorm,
        // With this usage the encoder reads the texture in place.
        usage: usage | Usage::TEXTURE_BINDING,
        view_formats: &[],
        texture_binding_view_dimension: None,
    })
}

fn rings_pipeline(device: &wgpu::Device) -> wgpu::RenderPipeline {
    let source = wgpu::ShaderSource::Wgsl(RINGS.into());
    let module = &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
    device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
        label: None,
        layout: None,
        vertex: wgpu::VertexState {
            module,
            entry_point: None,
            compilation_options: Default::default(),
            buffers: &[],
        },
        fragment: Some(wgpu::FragmentState {
            module,
            entry_point: None,
            compilation_options: Default::default(),
            targets: &[Some(Format::Rgba8Unorm.into())],
        }),
        primitive: Default::default(),
        depth_stencil: None,
        multisample: Default::default(),
        multiview_mask: None,
        cache: None,
    })
}

fn capture(
    device: &wgpu::Device,
    queue: &wgpu::Queue,
    encoder: &GpuEncoder,
    paths: &[PathBuf],
) -> Result<()> {
    let (texture, pipeline) =
        (new_texture(device, Usage::RENDER_ATTACHMENT), rings_pipeline(device));
    let view = &texture.create_view(&Default::default());
    let (frame, options) =
        (Frame::from_texture(&texture, 0)?.without_alpha(), EncodeOptions::default());
    encoder.precompile(&frame, &options)?;

    let (sender, pending) = mpsc::sync_channel::<(PathBuf, PendingFile)>(QUEUED);
    let save = |path: &Path, file: PendingFile| anyhow::Ok(std::fs::write(path, file.wait()?)?);
    let saver = std::thread::spawn(move || {
        pending.iter().try_for_each(|(path, file)| {
            save(&path, file).with_context(|| path.display().to_string())
        })
    });
    let started = Instant::now();
    for (number, path) in (0..).zip(paths) {
        let mut commands = device.create_command_encoder(&Default::default());
        let attachment = wgpu::RenderPassColorAttachment {
            view,
            depth_slice: None,
            resolve_target: None,
            ops: Default::default(),
        };
        let mut pass = commands.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments: &[Some(attachment)],
            ..Default::default()
        });
        pass.set_pipeline(&pipeline);
        pass.draw(0..3, number..number + 1);
        drop(pass);
        let file = encoder.record(&mut commands, &frame, &options)?;
        queue.submit([commands.finish()]);
        if sender.send((path.clone(), file)).is_err() {
            break;
        }
    }
    drop(sender);
    saver.join().expect("saving does not panic")?;
    println!("captured {} frames in {:.2?} on {encoder}", paths.len(), started.elapsed());
    Ok(())
}

/// Decodes each file to a texture, which an application would then draw. Here it is encoded again as a check.
fn play(decoder: &GpuDecoder, encoder: &GpuEncoder, paths: &[PathBuf]) -> Result<()> {
    let texture = new_texture(decoder.device(), Usage::STORAGE_BINDING);
    let (target, frame) =
        (Target::texture(&texture)?, Frame::from_texture(&texture, 0)?.without_alpha());
    let mut bytes = 0;
    for path in paths {
        let file = std::fs::read(path)?;
        let mut commands = decoder.device().create_command_encoder(&Default::default());
        let status = decoder.record(&mut commands, &[View::new(&file)], &target)?;
        let again = encoder.record(&mut commands, &frame, &Default::default())?;
        decoder.queue().submit([commands.finish()]);
        status.wait().remove(0)?;
        ensure!(again.wait()? == file, "{} came back with other pixels", path.display());
        bytes += file.len();
    }
    println!("played them back exactly, from {} kB a frame", bytes / paths.len() / 1000);
    Ok(())
}
