//! The window, and the texture that a region is decoded to and drawn from.

use crate::camera::Region;
use crate::picture::Picture;
use anyhow::{Context, Result};
use l3_codec::gpu::{GpuDecoder, Status, Target, wgpu};
use l3_codec::{Element, View};
use std::sync::Arc;
use wgpu::util::DeviceExt;
use wgpu::{TextureFormat, TextureUsages};
use winit::event_loop::ActiveEventLoop;
use winit::window::Window;

pub struct Screen {
    pub window: Arc<Window>,
    pub decoder: GpuDecoder,
    surface: wgpu::Surface<'static>,
    config: wgpu::SurfaceConfiguration,
    pipeline: wgpu::RenderPipeline,
    sampler: wgpu::Sampler,
    /// It is kept for as long as regions fit it.
    texture: Option<wgpu::Texture>,
}

impl Screen {
    pub fn new(events: &ActiveEventLoop) -> Result<Self> {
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
        // The pictures are sRGB already, so their values pass through as they are.
        config.format = config.format.remove_srgb_suffix();
        config.present_mode = wgpu::PresentMode::AutoVsync;

        let module = &device.create_shader_module(wgpu::include_wgsl!("draw.wgsl"));
        let pipeline = device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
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
                targets: &[Some(config.format.into())],
            }),
            primitive: Default::default(),
            depth_stencil: None,
            multisample: Default::default(),
            multiview_mask: None,
            cache: None,
        });
        let sampler = device.create_sampler(&wgpu::SamplerDescriptor {
            min_filter: wgpu::FilterMode::Linear,
            ..Default::default()
        });
        let decoder = GpuDecoder::from_device(device, queue);
        Ok(Self { window, decoder, surface, config, pipeline, sampler, texture: None })
    }

    /// Gives the window's width and height in pixels.
    pub fn size(&self) -> [f64; 2] {
        let size = self.window.inner_size();
        [size.width, size.height].map(|side| side.max(1).into())
    }

    pub fn largest_side(&self) -> u32 {
        self.decoder.device().limits().max_texture_dimension_2d
    }

    fn texture_for(&mut self, [width, height]: [u32; 2], element: Element) -> wgpu::Texture {
        let format = match element {
            Element::U8 => TextureFormat::Rgba8Unorm,
            _ => TextureFormat::Rgba16Float,
        };
        self.texture.take_if(|kept| {
            kept.format() != format || kept.width() < width || kept.height() < height
        });
        let [width, height] =
            [width, height].map(|side| side.next_multiple_of(512).min(self.largest_side()));
        let descriptor = wgpu::TextureDescriptor {
            label: None,
            size: wgpu::Extent3d { width, height, depth_or_array_layers: 1 },
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format,
            usage: TextureUsages::STORAGE_BINDING
                | TextureUsages::COPY_DST
                | TextureUsages::TEXTURE_BINDING,
            view_formats: &[],
            texture_binding_view_dimension: None,
        };
        let device = self.decoder.device();
        self.texture.get_or_insert_with(|| device.create_texture(&descriptor)).clone()
    }

    /// Decodes a region and draws it. It gives no status if the window cannot be drawn on just now.
    pub fn draw(
        &mut self,
        picture: &Picture,
        page: u32,
        region: &Region,
    ) -> Result<Option<Status>> {
        let (device, size) = (self.decoder.device().clone(), self.size().map(|side| side as u32));
        if size != [self.config.width, self.config.height] {
            [self.config.width, self.config.height] = size;
            self.surface.configure(&device, &self.config);
        }
        use wgpu::CurrentSurfaceTexture::{Suboptimal, Success};
        let (Success(frame) | Suboptimal(frame)) = self.surface.get_current_texture() else {
            self.surface.configure(&device, &self.config);
            self.window.request_redraw();
            return Ok(None);
        };

        let ([x, y], [width, height]) = (region.corner, region.size);
        let texture = self.texture_for(region.size, picture.element);
        let target =
            Target::texture_region(texture.as_image_copy(), &picture.layout(width, height))?;
        let view = View::new(&picture.reader).page(page).level(region.level);
        let views = [view.crop(x as i32, y as i32, width, height)];
        let mut encoder = device.create_command_encoder(&Default::default());
        let status = self.decoder.record(&mut encoder, &views, &target)?;

        self.record_drawing(&mut encoder, &texture, region, &frame.texture);
        self.decoder.queue().submit([encoder.finish()]);
        self.decoder.queue().present(frame);
        Ok(Some(status))
    }

    fn record_drawing(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        texture: &wgpu::Texture,
        region: &Region,
        frame: &wgpu::Texture,
    ) {
        let device = self.decoder.device();
        let numbers = [region.step, region.offset, region.size.map(f64::from), [0.0; 2]];
        let numbers = numbers.map(|pair| pair.map(|number| number as f32));
        let placement = device.create_buffer_init(&wgpu::util::BufferInitDescriptor {
            label: None,
            contents: bytemuck::cast_slice(&numbers),
            usage: wgpu::BufferUsages::UNIFORM,
        });
        let [texture, frame] =
            [texture, frame].map(|texture| texture.create_view(&Default::default()));
        let resources = [
            wgpu::BindingResource::TextureView(&texture),
            wgpu::BindingResource::Sampler(&self.sampler),
            placement.as_entire_binding(),
        ];
        let entries = (0..)
            .zip(resources)
            .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource });
        let bindings = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &self.pipeline.get_bind_group_layout(0),
            entries: &Vec::from_iter(entries),
        });
        let mut pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments: &[Some(wgpu::RenderPassColorAttachment {
                view: &frame,
                depth_slice: None,
                resolve_target: None,
                ops: Default::default(),
            })],
            ..Default::default()
        });
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &bindings, &[]);
        pass.draw(0..3, 0..1);
    }
}
