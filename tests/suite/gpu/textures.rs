//! Decoding to the application's textures.

use super::api::{GpuDecoder, Target, wgpu};
use super::device::*;
use crate::oracle::*;
use crate::support::*;
use fastrand::Rng;
use l3_codec::{Channels, Element, Layout, PixelType};
use wgpu::{TextureFormat as Format, TextureUsages as Usage};

fn texture(
    gpu: &GpuDecoder,
    format: Format,
    [width, height, layers]: [u32; 3],
    usage: Usage,
) -> wgpu::Texture {
    // The kernel can write a texture that is sampled as sRGB. OpenGL has no such views.
    let has_views = gpu.device().adapter_info().backend != wgpu::Backend::Gl;
    gpu.device().create_texture(&wgpu::TextureDescriptor {
        size: wgpu::Extent3d { width, height, depth_or_array_layers: layers },
        mip_level_count: 2,
        format,
        view_formats: &[if has_views { format.add_srgb_suffix() } else { format }],
        usage: usage | Usage::COPY_SRC | Usage::TEXTURE_BINDING,
        ..super::TEXTURE
    })
}

/// Reads back the texels of one layer of a mip level, with no padding between rows.
pub fn read_layer(gpu: &GpuDecoder, texture: &wgpu::Texture, mip_level: u32, z: u32) -> Vec<u8> {
    let (width, height) =
        ((texture.width() >> mip_level).max(1), (texture.height() >> mip_level).max(1));
    let row = width * texture.format().block_copy_size(None).unwrap();
    let stride = row.next_multiple_of(wgpu::COPY_BYTES_PER_ROW_ALIGNMENT);
    let bytes = read_back(gpu, (stride * height).into(), |encoder, buffer| {
        let origin = wgpu::Origin3d { x: 0, y: 0, z };
        let layout =
            wgpu::TexelCopyBufferLayout { bytes_per_row: Some(stride), ..Default::default() };
        encoder.copy_texture_to_buffer(
            wgpu::TexelCopyTextureInfo { mip_level, origin, ..texture.as_image_copy() },
            wgpu::TexelCopyBufferInfo { buffer, layout },
            wgpu::Extent3d { width, height, depth_or_array_layers: 1 },
        );
    });
    bytes.chunks(stride as usize).flat_map(|texels| &texels[..row as usize]).copied().collect()
}

#[test]
fn regions_of_layers_are_written_by_the_kernel_or_copied() {
    let Some(gpu) = decoder_with(wgpu::Limits::downlevel_defaults()) else { return };
    let (stored, copied) = (Usage::STORAGE_BINDING, Usage::COPY_DST);
    let kinds = [
        (Format::Rgba8Unorm, stored, Channels::Rgba, Element::U8, PixelType::RGB8),
        (Format::Rgba8Uint, stored, Channels::Rgba, Element::U8, PixelType::GRAY8),
        (Format::Rgba16Uint, stored, Channels::Stored(4), Element::U16, PixelType::RGBA16),
        (Format::Rgba16Float, stored, Channels::Rgba, Element::F16, PixelType::GRAY16),
        (Format::Rgba32Float, stored, Channels::Rgba, Element::F32, PixelType::GRAY_ALPHA8),
        (Format::R32Float, stored, Channels::Gray, Element::F32, PixelType::GRAY16),
        (Format::Rgba8UnormSrgb, copied, Channels::Rgba, Element::U8, PixelType::GRAY8),
        (Format::Bgra8Unorm, copied, Channels::Rgba, Element::U8, PixelType::RGB8),
        (Format::R8Unorm, copied, Channels::Gray, Element::U8, PixelType::GRAY8),
        (Format::Rg16Uint, copied, Channels::Stored(2), Element::U16, PixelType::GRAY_ALPHA16),
    ];
    let mut random = Rng::with_seed(70);
    for (format, usage, channels, element, pixel) in kinds {
        let spec = Spec::plain(random.u32(200..300), random.u32(1..80), channels, element);
        let cases = spec.random_cases(&mut random, pixel, 3);
        let (mip_level, x, y) = (random.u32(..2), random.u32(..9), random.u32(..9));
        let texture = texture(&gpu, format, [310 << mip_level, 90 << mip_level, 5], usage);
        let origin = wgpu::Origin3d { x, y, z: 1 };
        let corner = wgpu::TexelCopyTextureInfo { mip_level, origin, ..texture.as_image_copy() };
        let target = Target::texture_region(corner, &spec.layout()).unwrap();
        assert_eq!(
            run(&gpu, |encoder| gpu.record(encoder, &views(&cases), &target)),
            vec![Ok(()); 3]
        );

        if format == Format::Rgba8Unorm && gpu.device().adapter_info().backend != wgpu::Backend::Gl
        {
            // wgpu panics if it refuses the view that the manual recommends.
            let (format, usage) = (Some(Format::Rgba8UnormSrgb), Some(Usage::TEXTURE_BINDING));
            texture.create_view(&wgpu::TextureViewDescriptor {
                format,
                usage,
                ..Default::default()
            });
        }

        let mut slots = spec.expected(&cases);
        if format == Format::Bgra8Unorm {
            slots.chunks_mut(4).for_each(|texel| texel.swap(0, 2));
        }
        let texel = format.block_copy_size(None).unwrap() as usize;
        let mut rows = slots.chunks(texel * spec.width as usize);
        for layer in 0..5 {
            let mut expected = vec![0; 310 * 90 * texel];
            for row in (y..y + spec.height).filter(|_| (1..4).contains(&layer)) {
                let shown = rows.next().unwrap();
                expected[(310 * row + x) as usize * texel..][..shown.len()].copy_from_slice(shown);
            }
            assert_same_bytes(
                &read_layer(&gpu, &texture, mip_level, layer),
                &expected,
                (format, layer),
            );
        }
    }
}

#[test]
fn a_texture_larger_than_a_binding_is_filled_either_way() {
    let Some(gpu) = decoder_with(tiny_limits()) else { return };
    let mut random = Rng::with_seed(71);
    let image = image_from(601, 700, PixelType::RGB8, |x, y, _| x + y + random.u32(..64));
    let cases = [Case::whole(image, &Default::default())];
    let expected = Spec::plain(601, 700, Channels::Rgba, Element::U8).expected(&cases);
    for (format, usage) in
        [(Format::Rgba8Unorm, Usage::STORAGE_BINDING), (Format::Rgba8UnormSrgb, Usage::COPY_DST)]
    {
        let texture = texture(&gpu, format, [601, 700, 1], usage);
        let target = Target::texture(&texture).unwrap();
        assert_eq!(run(&gpu, |encoder| gpu.record(encoder, &views(&cases), &target)), [Ok(())]);
        assert_same_bytes(&read_layer(&gpu, &texture, 0, 0), &expected, format);
    }
}

#[test]
fn a_texture_that_cannot_serve_is_refused() {
    let Some(gpu) = decoder_with(wgpu::Limits::default()) else { return };
    let make = |format, usage| texture(&gpu, format, [8, 8, 1], usage);
    let valid = make(Format::Rgba8Unorm, Usage::COPY_DST);
    let region = |mip_level, side, channels| {
        let corner = wgpu::TexelCopyTextureInfo { mip_level, ..valid.as_image_copy() };
        Target::texture_region(corner, &Layout::new(side, side, channels, Element::U8))
    };
    let refusals = [
        (
            Target::texture(&make(Format::Rgba8Unorm, Usage::TEXTURE_BINDING)),
            "COPY_DST or STORAGE_BINDING",
        ),
        (Target::texture(&make(Format::Rgb10a2Unorm, Usage::COPY_DST)), "Rgb10a2Unorm"),
        (region(0, 8, Channels::Rgb), "4 U8 channels"),
        (region(1, 5, Channels::Rgba), "edge of a 4x4"),
        (region(2, 1, Channels::Rgba), "no mip level 2"),
    ];
    for (target, cause) in refusals {
        let error = target.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    let two = [l3_codec::View::new([]); 2];
    let error =
        gpu.record(&mut encoder(&gpu), &two, &Target::texture(&valid).unwrap()).unwrap_err();
    assert!(error.to_string().contains("2 layers"), "{error}");
}
