//! What `index.html` calls: a file's bytes go to a canvas, through WebGPU or on the CPU.

#![cfg(target_family = "wasm")]

use l3_codec::gpu::{GpuDecoder, Target, wgpu};
use l3_codec::{Backend, Channels, Decoder, Element, Info, Layout, View};
use wasm_bindgen::prelude::*;
use web_sys::{HtmlCanvasElement, ImageData};

/// A WebGPU device that draws on canvases.
#[wasm_bindgen]
pub struct Gpu {
    instance: wgpu::Instance,
    adapter: wgpu::Adapter,
    decoder: GpuDecoder,
}

#[wasm_bindgen]
impl Gpu {
    /// Fails where the browser gives no adapter.
    pub async fn open() -> Result<Gpu, JsError> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
        let adapter = instance.request_adapter(&Default::default()).await?;
        let (device, queue) = adapter.request_device(&Default::default()).await?;
        Ok(Self { instance, adapter, decoder: GpuDecoder::from_device(device, queue) })
    }

    /// Decodes to a texture, and draws that on a new canvas.
    pub async fn draw(&self, file: &[u8], canvas: HtmlCanvasElement) -> Result<(), JsError> {
        let Info { width, height, pixel_type, .. } = l3_codec::info(file)?;
        let (device, queue) = (self.decoder.device(), self.decoder.queue());
        if width.max(height) > device.limits().max_texture_dimension_2d {
            return Err(JsError::new("the image is larger than a texture"));
        }
        let texture = device.create_texture(&wgpu::TextureDescriptor {
            label: None,
            size: wgpu::Extent3d { width, height, depth_or_array_layers: 1 },
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format: match pixel_type.depth() {
                16 => wgpu::TextureFormat::Rgba16Float,
                _ => wgpu::TextureFormat::Rgba8Unorm,
            },
            usage: wgpu::TextureUsages::STORAGE_BINDING | wgpu::TextureUsages::TEXTURE_BINDING,
            view_formats: &[],
            texture_binding_view_dimension: None,
        });
        let mut encoder = device.create_command_encoder(&Default::default());
        let status =
            self.decoder.record(&mut encoder, &[View::new(file)], &Target::texture(&texture)?)?;

        let surface = self.instance.create_surface(wgpu::SurfaceTarget::Canvas(canvas))?;
        let no_canvas = || JsError::new("WebGPU cannot draw on the canvas");
        let mut config =
            surface.get_default_config(&self.adapter, width, height).ok_or_else(no_canvas)?;
        config.alpha_mode = wgpu::CompositeAlphaMode::PreMultiplied;
        surface.configure(device, &config);
        let wgpu::CurrentSurfaceTexture::Success(screen) = surface.get_current_texture() else {
            return Err(no_canvas());
        };
        // Blending over the canvas's transparent black multiplies by alpha.
        let blitter = wgpu::util::TextureBlitterBuilder::new(device, config.format)
            .blend_state(wgpu::BlendState::ALPHA_BLENDING)
            .build();
        let [from, to] =
            [&texture, &screen.texture].map(|texture| texture.create_view(&Default::default()));
        blitter.copy(device, &mut encoder, &from, &to);
        queue.submit([encoder.finish()]);
        queue.present(screen);
        Ok(status.wait_async().await.remove(0)?)
    }
}

/// Decodes to what a 2D canvas takes.
#[wasm_bindgen(js_name = decodeOnCpu)]
pub fn decode_on_cpu(file: &[u8]) -> Result<ImageData, JsValue> {
    let decode = || -> Result<_, JsError> {
        let Info { width, height, .. } = l3_codec::info(file)?;
        if width.max(height) > 16384 || width * height > 1 << 27 {
            return Err(JsError::new("the image is larger than a canvas"));
        }
        let layout = Layout::new(width, height, Channels::Rgba, Element::U16);
        let mut wide = vec![0; layout.bytes_for(1)? as usize];
        Decoder::new(Backend::Cpu)?
            .decode_batch_into(&[View::new(file)], &layout, &mut wide)?
            .remove(0)?;
        Ok((wide.chunks(2).map(|sample| sample[1]).collect::<Vec<_>>(), width))
    };
    let (pixels, width) = decode()?;
    // The pixels are copied, because `ImageData` would otherwise keep looking at memory that is freed here.
    ImageData::new_with_js_u8_clamped_array(&pixels[..].into(), width)
}
