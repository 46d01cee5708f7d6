//! Shows an `.l3` file of any size in a window, or plays a folder of them as frames. Only what is on screen is read
//! and decoded, straight into a texture.
//!
//! `cargo run --release --example viewer [FILE.l3 | FOLDER]`
//!
//! Drag to pan, and turn the wheel to zoom. Page Up and Page Down turn a file's pages. To zoom out of a file that is
//! larger than a texture, encode it with `l3 encode --overviews`.

mod camera;
mod picture;
#[path = "../support/scene.rs"]
mod scene;
mod screen;

use anyhow::{Context, Result};
use camera::Camera;
use l3_codec::gpu::Status;
use picture::Picture;
use screen::Screen;
use std::path::{Path, PathBuf};
use std::time::Instant;
use winit::event::{MouseScrollDelta, WindowEvent};
use winit::event_loop::{ActiveEventLoop, EventLoop};
use winit::keyboard::{Key, NamedKey};
use winit::window::WindowId;

fn main() -> Result<()> {
    let generated = tempfile::tempdir()?;
    let frames = match std::env::args_os().nth(1).map(PathBuf::from) {
        Some(file) if file.is_file() => vec![file],
        Some(folder) => frames_in(&folder)?,
        None => {
            generate_frames(generated.path())?;
            frames_in(generated.path())?
        }
    };
    let mut app = App { frames, viewer: None, outcome: Ok(()) };
    EventLoop::new()?.run_app(&mut app)?;
    app.outcome
}

fn generate_frames(folder: &Path) -> Result<()> {
    let scene = l3_codec::encode(&scene::generate(1920, 540), &Default::default())?;
    let decoder = l3_codec::Decoder::new(l3_codec::Backend::Cpu)?;
    for number in 0..96 {
        let frame = decoder.decode_crop(&scene, 10 * number, 0, 960, 540)?;
        let path = folder.join(format!("{number:02}.l3"));
        std::fs::write(path, l3_codec::encode(&frame, &Default::default())?)?;
    }
    Ok(())
}

fn frames_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).with_context(|| folder.display().to_string())?;
    let mut frames: Vec<_> = entries.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    frames.retain(|path| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("l3")));
    anyhow::ensure!(
        !frames.is_empty(),
        "{}: no .l3 files; `l3 encode` makes them",
        folder.display()
    );
    frames.sort();
    Ok(frames)
}

struct Viewer {
    screen: Screen,
    picture: Picture,
    page: u32,
    camera: Camera,
    /// This is the pointer's place in the window, in pixels.
    pointer: [f64; 2],
    is_dragging: bool,
    /// This is the status and the name of the frame that the GPU may still be working on.
    before: Option<(Status, String)>,
    shown: usize,
    /// This is when the frame rate was last reported, and how many frames had been shown by then.
    reported: (Instant, usize),
}

impl Viewer {
    fn new(events: &ActiveEventLoop, first: &Path) -> Result<Self> {
        let (screen, picture) = (Screen::new(events)?, Picture::open(first)?);
        Ok(Self {
            camera: Camera::fitting(&picture.levels, screen.size()),
            screen,
            picture,
            page: 0,
            pointer: [0.0; 2],
            is_dragging: false,
            before: None,
            shown: 0,
            reported: (Instant::now(), 0),
        })
    }

    fn react(&mut self, event: WindowEvent) {
        match event {
            WindowEvent::MouseInput { state, .. } => self.is_dragging = state.is_pressed(),
            WindowEvent::CursorMoved { position, .. } => {
                let from = std::mem::replace(&mut self.pointer, position.into());
                if !self.is_dragging {
                    return;
                }
                self.camera.pan(from, self.pointer);
            }
            WindowEvent::MouseWheel { delta, .. } => {
                let notches = match delta {
                    MouseScrollDelta::LineDelta(_, lines) => lines.into(),
                    MouseScrollDelta::PixelDelta(pixels) => pixels.y / 40.0,
                };
                self.camera.zoom(1.25_f64.powf(notches), self.pointer, self.screen.size());
            }
            WindowEvent::KeyboardInput { event, .. } if event.state.is_pressed() => {
                match event.logical_key {
                    Key::Named(NamedKey::PageDown) => self.page += 1,
                    Key::Named(NamedKey::PageUp) => self.page = self.page.saturating_sub(1),
                    _ => return,
                }
            }
            _ => return,
        }
        self.screen.window.request_redraw();
    }

    fn draw(&mut self, frames: &[PathBuf]) -> Result<()> {
        let is_playing = frames.len() > 1;
        if is_playing {
            self.screen.window.request_redraw();
            let next = Picture::open(&frames[self.shown % frames.len()])?;
            if next.levels[0] != self.picture.levels[0] {
                self.camera = Camera::fitting(&next.levels, self.screen.size());
            }
            self.picture = next;
        }
        let Self { screen, picture, camera, .. } = self;
        self.page = self.page.min(picture.pages - 1);
        let region = camera.region(&picture.levels, screen.size(), screen.largest_side());
        let drawn = screen.draw(picture, self.page, &region).context(picture.name.clone())?;
        let Some(status) = drawn else { return Ok(()) };

        // While frames play, the GPU works on this one as the next is read.
        let mut waited = Some((status, picture.name.clone()));
        if is_playing {
            std::mem::swap(&mut waited, &mut self.before);
        }
        if let Some((status, name)) = waited {
            status.wait().remove(0).context(name)?;
        }

        self.shown += 1;
        let seconds = self.reported.0.elapsed().as_secs_f64();
        let title = if !is_playing {
            format!("{}: page {}, {region}", picture.name, self.page)
        } else if seconds >= 1.0 {
            let rate = (self.shown - self.reported.1) as f64 / seconds;
            self.reported = (Instant::now(), self.shown);
            format!("{rate:.0} frames a second on {}", screen.decoder)
        } else {
            return Ok(());
        };
        screen.window.set_title(&title);
        println!("{title}");
        Ok(())
    }
}

struct App {
    frames: Vec<PathBuf>,
    viewer: Option<Viewer>,
    outcome: Result<()>,
}

impl winit::application::ApplicationHandler for App {
    fn resumed(&mut self, events: &ActiveEventLoop) {
        self.outcome =
            Viewer::new(events, &self.frames[0]).map(|viewer| self.viewer = Some(viewer));
    }

    fn window_event(&mut self, events: &ActiveEventLoop, _: WindowId, event: WindowEvent) {
        match (event, &mut self.viewer) {
            (WindowEvent::CloseRequested, _) => events.exit(),
            (WindowEvent::RedrawRequested, Some(viewer)) if self.outcome.is_ok() => {
                self.outcome = viewer.draw(&self.frames);
            }
            (event, Some(viewer)) => viewer.react(event),
            _ => {}
        }
    }

    fn about_to_wait(&mut self, events: &ActiveEventLoop) {
        if self.outcome.is_err() {
            events.exit();
        }
    }
}
