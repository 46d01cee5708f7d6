//! Decoding rasters to buffers, and to the layers, slices and mip levels of textures.

use super::api::{GpuDecoder, Target, wgpu};
use super::device::*;
use super::textures::read_layer;
use crate::oracle::{UNTOUCHED, assert_same_bytes};
use crate::raster_oracle::*;
use fastrand::Rng;
use l3_codec::{
    Channels, Downsampling, Element, EncodeOptions, Layout, RasterSpec, View, decode_raster,
};
use wgpu::{TextureDimension as Dimension, TextureFormat as Format, TextureUsages as Usage};

/// Decodes both from the file and from a resident image.
fn assert_records(gpu: &GpuDecoder, batch: &Batch, file: &[u8], offset: usize) {
    let expected = [vec![UNTOUCHED; offset], batch.expected(), vec![UNTOUCHED; 5]].concat();
    let resident = gpu.upload(&[file]).remove(0).unwrap();
    for is_resident in [false, true] {
        let buffer = marked_buffer(gpu, expected.len());
        let target = Target::buffer(&buffer, offset as u64, &batch.layout()).unwrap();
        let results = run(gpu, |encoder| match is_resident {
            true => gpu.record_resident(encoder, &batch.views(&resident), &target),
            false => gpu.record(encoder, &batch.views(file), &target),
        });
        assert_eq!(results, vec![Ok(()); batch.cuts.len()], "{batch:?}");
        assert_same_bytes(&read_buffer(gpu, &buffer, 0, expected.len()), &expected, batch);
    }
}

fn texture(
    gpu: &GpuDecoder,
    format: Format,
    dimension: Dimension,
    [width, height, depth_or_array_layers, mip_level_count]: [u32; 4],
) -> wgpu::Texture {
    gpu.device().create_texture(&wgpu::TextureDescriptor {
        size: wgpu::Extent3d { width, height, depth_or_array_layers },
        mip_level_count,
        dimension,
        format,
        usage: Usage::COPY_DST | Usage::COPY_SRC | Usage::TEXTURE_BINDING,
        ..super::TEXTURE
    })
}

#[test]
fn a_buffer_gets_any_layout_at_any_offset() {
    let Some(gpu) = decoder_with(wgpu::Limits::downlevel_defaults()) else { return };
    let mut random = Rng::with_seed(220);
    for element in Element::ALL {
        let (batch, file) = Batch::random(&mut random, element);
        assert_records(&gpu, &batch, &file, random.usize(..40));
    }
}

#[test]
fn a_raster_larger_than_a_binding_is_assembled_in_stages() {
    let Some(gpu) = decoder_with(tiny_limits()) else { return };
    let mut random = Rng::with_seed(221);
    for (element, planar) in [(Element::F32, true), (Element::I16, false)] {
        let raster = random_raster(&mut random, RasterSpec::new(300, 320, 5, element));
        let file = l3_codec::encode_raster(&mut raster.rows(), &Default::default()).unwrap();
        let size = [290, 310];
        let batch = Batch {
            raster,
            cuts: vec![Cut { level: 0, page: 0, corner: [21, -5], size, flip: true }],
            size,
            bands: (0..5).collect(),
            channels: Channels::Bands(5),
            element,
            planar,
            normalizes: false,
            gap: 0,
        };
        assert_records(&gpu, &batch, &file, 256);
    }
}

#[test]
fn new_buffers_hold_all_pages() {
    let Some(gpu) = decoder_with(wgpu::Limits::default()) else { return };
    let mut spec = RasterSpec::new(71, 45, 3, Element::F16);
    spec.pages = 3;
    let raster = random_raster(&mut Rng::with_seed(222), spec);
    let image =
        gpu.decode_to_buffers(&[in_strips(&raster, &Default::default())]).remove(0).unwrap();
    let samples = read_buffer(&gpu, image.buffer(), image.offset(), raster.samples().len());
    assert_same_bytes(&samples, raster.samples(), &raster);
}

#[test]
fn one_call_fills_all_layers_and_mip_levels() {
    let Some(gpu) = decoder_with(wgpu::Limits::downlevel_defaults()) else { return };
    let mut random = Rng::with_seed(223);
    let options = EncodeOptions::default().overviews(Downsampling::Mean);
    for (format, element, dimension, mips) in [
        (Format::Rgba8UnormSrgb, Element::U8, Dimension::D2, 7),
        (Format::R16Float, Element::F16, Dimension::D2, 7),
        (Format::Rgba16Float, Element::F16, Dimension::D2, 2),
        (Format::Rg16Sint, Element::I16, Dimension::D2, 1),
        (Format::Rgba32Float, Element::F32, Dimension::D2, 3),
        (Format::R32Float, Element::F32, Dimension::D3, 1),
        (Format::R16Uint, Element::U16, Dimension::D3, 1),
    ] {
        let files = [2, 1].map(|pages| {
            let mut spec = RasterSpec::new(75, 41, format.components().into(), element);
            spec.pages = pages;
            in_strips(&random_raster(&mut random, spec), &options)
        });
        let texture = texture(&gpu, format, dimension, [75, 41, 3, mips]);
        let results = run(&gpu, |encoder| gpu.record_texture(encoder, &files, &texture));
        assert_eq!(results, [Ok(()), Ok(())], "{format:?}");
        for (layer, (file, page)) in (0..).zip([(0, 0), (0, 1), (1, 0)]) {
            let raster = decode_raster(&files[file]).unwrap();
            for level in 0..mips {
                let texels = read_layer(&gpu, &texture, level, layer);
                assert_same_bytes(&texels, page_of(&raster, level, page), (format, level, layer));
            }
        }
    }
}

#[test]
fn a_file_without_the_overviews_for_the_mip_levels_is_refused() {
    let Some(gpu) = decoder_with(wgpu::Limits::default()) else { return };
    let raster = random_raster(&mut Rng::with_seed(224), RasterSpec::new(8, 8, 1, Element::U8));
    let texture = texture(&gpu, Format::R8Unorm, Dimension::D2, [8, 8, 1, 2]);
    let files = [in_strips(&raster, &Default::default())];
    let error = run(&gpu, |encoder| gpu.record_texture(encoder, &files, &texture)).remove(0);
    assert!(error.clone().unwrap_err().to_string().contains("overviews"), "{error:?}");
}

#[test]
fn views_go_to_their_own_places_in_an_atlas() {
    let Some(gpu) = decoder_with(wgpu::Limits::default()) else { return };
    let mut random = Rng::with_seed(225);
    for (format, element) in
        [(Format::Rgba8Unorm, Element::U8), (Format::Rgba16Float, Element::F16)]
    {
        let raster = random_raster(&mut random, RasterSpec::new(90, 80, 4, element));
        let file = in_strips(&raster, &Default::default());
        // Each has a corner in the raster, a size, and a place.
        let tiles = [([3, 9], [40, 50], [59, 1, 1]), ([50, 0], [33, 70], [7, 20, 1])];
        let views = tiles.map(|([x, y], [width, height], [left, top, layer])| {
            View::new(&file).crop(x as i32, y as i32, width, height).place(left, top, layer)
        });
        let texel = 4 * element.bytes();
        let mut expected = vec![0; 100 * 90 * texel];
        for ([x, y], [width, height], [left, top, _]) in tiles {
            for row in 0..height {
                let from = &raster.samples()[((y + row) * 90 + x) as usize * texel..];
                let bytes = width as usize * texel;
                expected[((top + row) * 100 + left) as usize * texel..][..bytes]
                    .copy_from_slice(&from[..bytes]);
            }
        }

        let texture = texture(&gpu, format, Dimension::D2, [100, 90, 2, 1]);
        let target = Target::texture(&texture).unwrap();
        assert_eq!(run(&gpu, |encoder| gpu.record(encoder, &views, &target)), [Ok(()), Ok(())]);
        assert_same_bytes(&read_layer(&gpu, &texture, 0, 1), &expected, format);
        assert!(read_layer(&gpu, &texture, 0, 0).iter().all(|&byte| byte == 0));

        let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC;
        let size = 2 * expected.len() as u64;
        let descriptor =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        let buffer = gpu.device().create_buffer(&descriptor);
        let target =
            Target::buffer(&buffer, 0, &Layout::new(100, 90, Channels::Rgba, element)).unwrap();
        assert_eq!(run(&gpu, |encoder| gpu.record(encoder, &views, &target)), [Ok(()), Ok(())]);
        assert_same_bytes(&read_buffer(&gpu, &buffer, size / 2, expected.len()), &expected, format);

        let beyond = [View::new(&file).place(11, 0, 0)];
        let error =
            run(&gpu, |encoder| gpu.record(encoder, &beyond, &target)).remove(0).unwrap_err();
        assert!(error.to_string().contains("pass the edge"), "{error}");
    }
}
