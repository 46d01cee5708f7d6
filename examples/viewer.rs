//! Plays a folder of `.l3` frames in a window, as fast as the display takes them, and shows the
//! frame rate in the title and on stdout. Each frame is decoded straight into a texture.
//!
//! `cargo run --release --example viewer [FOLDER]`

#[path = "support/scene.rs"]
mod scene;

use anyhow::{Context, Result};
use l3_codec::View;
use l3_codec::gpu::{GpuDecoder, Status, Target, wgpu};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;
use winit::event::WindowEvent;
use winit::event_loop::{ActiveEventLoop, EventLoop};
use winit::window::{Window, WindowId};

fn main() -> Result<()> {
    let generated = tempfile::tempdir()?;
    let folder = match std::env::args_os().nth(1) {
        Some(folder) => PathBuf::from(folder),
        None => {
            let scene = l3_codec::encode(&scene::generate(1920, 540), &Default::default())?;
            let decoder = l3_codec::Decoder::new(l3_codec::Backend::Cpu)?;
            for number in 0..96 {
                let frame = decoder.decode_crop(&scene, 10 * number, 0, 960, 540)?;
                let path = generated.path().join(format!("{number:02}.l3"));
                std::fs::write(path, l3_codec::encode(&frame, &Default::default())?)?;
            }
            generated.path().into()
        }
    };
    let entries = std::fs::read_dir(&folder).with_context(|| folder.display().to_string())?;
    let mut frames: Vec<_> = entries.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    frames.retain(|path| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("l3")));
    anyhow::ensure!(
        !frames.is_empty(),
        "{}: no .l3 files; `l3 encode` makes them",
        folder.display()
    );
    frames.sort();

    let mut app = App { frames, player: None, outcome: Ok(()) };
    EventLoop::new()?.run_app(&mut app)?;
    app.outcome
}

struct Player {
    window: Arc<Window>,
    surface: wgpu::Surface<'static>,
    config: wgpu::SurfaceConfiguration,
    blitter: wgpu::util::TextureBlitter,
    decoder: GpuDecoder,
    texture: Option<(wgpu::TextureView, Target)>,
    /// This is the status of the frame that the GPU may still be working on.
    before: Option<(Status, String)>,
    shown: usize,
    /// This is when the rate was last reported, and how many frames had been shown by then.
    reported: (Instant, usize),
}

impl Player {
    fn new(events: &ActiveEventLoop) -> Result<Self> {
        let size = winit::dpi::LogicalSize::new(960, 540);
        let window =
            Arc::new(events.create_window(Window::default_attributes().with_inner_size(size))?);
        let display = Box::new(events.owned_display_handle());
        let instance = wgpu::Instance::new(
            wgpu::InstanceDescriptor::new_with_display_handle_from_env(display),
        );
        let surface = instance.create_surface(window.clone())?;
        let options = wgpu::RequestAdapterOptions {
            compatible_surface: Some(&surface),
            ..Default::default()
        };
        let adapter = pollster::block_on(instance.request_adapter(&options))?;
        let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
        let mut config =
            surface.get_default_config(&adapter, 0, 0).context("the GPU cannot draw here")?;
        // The frames are sRGB already, so their values pass through as they are.
        config.format = config.format.remove_srgb_suffix();
        config.present_mode = wgpu::PresentMode::AutoVsync;
        Ok(Self {
            blitter: wgpu::util::TextureBlitter::new(&device, config.format),
            decoder: GpuDecoder::from_device(device, queue),
            window,
            surface,
            config,
            texture: None,
            before: None,
            shown: 0,
            reported: (Instant::now(), 0),
        })
    }

    /// Adds the decoding of a file to the encoder, into a texture that is kept while frames suit it.
    fn decode(
        &mut self,
        encoder: &mut wgpu::CommandEncoder,
        file: &[u8],
    ) -> Result<(Status, wgpu::TextureView)> {
        let l3_codec::Info { width, height, pixel_type, .. } = l3_codec::info(file)?;
        let largest = self.decoder.device().limits().max_texture_dimension_2d;
        anyhow::ensure!(width.max(height) <= largest, "a texture's side is at most {largest}");
        let size = wgpu::Extent3d { width, height, depth_or_array_layers: 1 };
        let format = match pixel_type.depth() {
            16 => wgpu::TextureFormat::Rgba16Float,
            _ => wgpu::TextureFormat::Rgba8Unorm,
        };
        let kept = self
            .texture
            .take()
            .filter(|(view, _)| (view.texture().size(), view.texture().format()) == (size, format));
        let (view, target) = match kept {
            Some(kept) => kept,
            None => {
                let texture = self.decoder.device().create_texture(&wgpu::TextureDescriptor {
                    label: None,
                    size,
                    mip_level_count: 1,
                    sample_count: 1,
                    dimension: wgpu::TextureDimension::D2,
                    format,
                    usage: wgpu::TextureUsages::STORAGE_BINDING
                        | wgpu::TextureUsages::TEXTURE_BINDING,
                    view_formats: &[],
                    texture_binding_view_dimension: None,
                });
                (texture.create_view(&Default::default()), Target::texture(&texture)?)
            }
        };
        let status = self.decoder.record(encoder, &[View::new(file)], &target)?;
        self.texture = Some((view.clone(), target));
        Ok((status, view))
    }

    fn draw(&mut self, frames: &[PathBuf]) -> Result<()> {
        self.window.request_redraw();
        let (device, queue) = (self.decoder.device().clone(), self.decoder.queue().clone());
        let size = self.window.inner_size();
        let size = (size.width.max(1), size.height.max(1));
        if size != (self.config.width, self.config.height) {
            (self.config.width, self.config.height) = size;
            self.surface.configure(&device, &self.config);
        }
        use wgpu::CurrentSurfaceTexture::{Suboptimal, Success};
        let (Success(screen) | Suboptimal(screen)) = self.surface.get_current_texture() else {
            self.surface.configure(&device, &self.config);
            return Ok(());
        };

        let path = &frames[self.shown % frames.len()];
        let name = path.display().to_string();
        let mut encoder = device.create_command_encoder(&Default::default());
        let file = std::fs::read(path).context(name.clone())?;
        let (status, frame) = self.decode(&mut encoder, &file).context(name.clone())?;
        self.blitter.copy(
            &device,
            &mut encoder,
            &frame,
            &screen.texture.create_view(&Default::default()),
        );
        queue.submit([encoder.finish()]);
        queue.present(screen);
        if let Some((status, name)) = self.before.replace((status, name)) {
            status.wait().remove(0).context(name)?;
        }

        self.shown += 1;
        let seconds = self.reported.0.elapsed().as_secs_f64();
        if seconds >= 1.0 {
            let rate = (self.shown - self.reported.1) as f64 / seconds;
            let title = format!("{rate:.0} frames a second on {}", self.decoder);
            self.window.set_title(&title);
            println!("{title}");
            self.reported = (Instant::now(), self.shown);
        }
        Ok(())
    }
}

struct App {
    frames: Vec<PathBuf>,
    player: Option<Player>,
    outcome: Result<()>,
}

impl winit::application::ApplicationHandler for App {
    fn resumed(&mut self, events: &ActiveEventLoop) {
        self.outcome = Player::new(events).map(|player| self.player = Some(player));
    }

    fn window_event(&mut self, events: &ActiveEventLoop, _: WindowId, event: WindowEvent) {
        match (event, &mut self.player) {
            (WindowEvent::RedrawRequested, Some(player)) if self.outcome.is_ok() => {
                self.outcome = player.draw(&self.frames);
            }
            (WindowEvent::CloseRequested, _) => events.exit(),
            _ => {}
        }
    }

    fn about_to_wait(&mut self, events: &ActiveEventLoop) {
        if self.outcome.is_err() {
            events.exit();
        }
    }
}
