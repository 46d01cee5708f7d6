//! The loader on a GPU.

use super::api::wgpu;
use super::device::*;
use crate::dataset::loader_regions::{folder_of_rasters, random_recipe};
use crate::dataset::*;
use fastrand::Rng;
use l3_codec::dataset::{Dataset, Fit, ImageField, Interpolation, Loader, LoaderOptions};
use l3_codec::{Channels, Element, Layout};
use std::borrow::Borrow;
use std::sync::Arc;

#[test]
fn its_batches_are_those_of_the_cpu() {
    let Some(gpu) = decoder_with(wgpu::Limits::default()).map(Arc::new) else { return };
    let tree = Tree::of_streets(11).with_bad_samples();
    let dataset = tree.pack();
    for (fit, resident, size) in
        [(Fit::RandomCrop, false, 4), (Fit::RandomCrop, true, 1), (Fit::Largest, true, 5)]
    {
        let options = street_options(size).fit(fit).vflip(true).resident(resident).skip_bad(true);
        let on_gpu: Vec<_> =
            gpu.clone().loader(dataset.clone(), options.clone()).unwrap().collect();
        let on_cpu: Vec<_> = Loader::new(dataset.clone(), options).unwrap().collect();
        assert_eq!(on_gpu.len(), on_cpu.len());
        for (batch, expected) in on_gpu.into_iter().zip(on_cpu) {
            let (batch, expected) = (batch.unwrap(), expected.unwrap());
            assert_eq!(
                (batch.samples, batch.bytes, batch.skipped),
                (expected.samples, expected.bytes, expected.skipped)
            );
            for (name, images) in
                expected.images.iter().filter(|(_, images)| !images.data.is_empty())
            {
                assert!(
                    read_buffer(&gpu, &batch.images[name].data, 0, images.data.len())
                        == images.data
                );
            }
        }
    }
}

#[test]
fn it_resamples_to_the_same_bits_as_the_cpu() {
    use Element::*;
    let Some(gpu) = decoder_with(wgpu::Limits::default()).map(Arc::new) else { return };
    let mut random = Rng::with_seed(310);
    let (bilinear, nearest) = (Interpolation::Bilinear, Interpolation::Nearest);
    for (from, channels, to, how) in [
        (U8, Channels::Rgb, F16, bilinear),
        (U8, Channels::Bands(1), U8, nearest),
        (U8, Channels::Bands(3), U8, bilinear),
        (U16, Channels::Rgba, F32, bilinear),
        (I16, Channels::Bands(5), I32, bilinear),
        (F32, Channels::Bands(2), F32, bilinear),
        (F16, Channels::Rgb, BF16, bilinear),
        (F64, Channels::Bands(1), F64, nearest),
    ] {
        for resident in [false, true] {
            let (tree, _) = folder_of_rasters(&mut random, channels.bands().into(), from);
            let (dataset, side) = (Dataset::open(tree.path("in")).unwrap(), random.u32(1..70));
            let mut layout =
                Layout::new(side, side, channels, to).planar(random.bool()).pad(&[7.0]);
            if to == F16 {
                layout = layout.normalize(&[0.4, 0.5, 0.6], &[0.2]);
            }
            let options = LoaderOptions::new(6)
                .image_field("image", ImageField::new(layout).interpolation(how));
            let options = random_recipe(&mut random, options).resident(resident);
            let mut on_gpu = gpu.clone().loader(dataset.clone(), options.clone()).unwrap();
            let mut on_cpu = Loader::new(dataset, options).unwrap();
            on_gpu.set_samples([0, 1, 2].repeat(2)).unwrap();
            on_cpu.set_samples([0, 1, 2].repeat(2)).unwrap();
            let (batch, expected) =
                (on_gpu.next().unwrap().unwrap(), on_cpu.next().unwrap().unwrap());
            let pixels = &expected.images["image"].data;
            assert!(
                read_buffer(&gpu, &batch.images["image"].data, 0, pixels.len()) == *pixels,
                "{from} to {to} at {:?}",
                expected.placements
            );
        }
    }
}

#[test]
fn a_missing_file_fails_its_batch_and_is_never_skipped() {
    let Some(gpu) = decoder_with(wgpu::Limits::default()).map(Arc::new) else { return };
    let tree = Tree::of_streets(4);
    let dataset = Dataset::from_folder(tree.path("in"), &street_fields()).unwrap();
    std::fs::remove_file(tree.path("in/masks/01_ids.png")).unwrap();
    for resident in [false, true] {
        let options = street_options(2).shuffle(false).skip_bad(true).resident(resident);
        let mut loader = gpu.clone().loader(dataset.clone(), options).unwrap();
        let error = loader.next().unwrap().unwrap_err();
        assert_eq!(io_kind(&error), Some(std::io::ErrorKind::NotFound), "{error}");
        assert_eq!(loader.next().unwrap().unwrap().samples, [2, 3]);
    }
}

/// A buffer that shares an `Arc`, whose count then tells how many such buffers are alive.
struct Counted(wgpu::Buffer, #[allow(dead_code)] Arc<()>);

impl Borrow<wgpu::Buffer> for Counted {
    fn borrow(&self) -> &wgpu::Buffer {
        &self.0
    }
}

#[test]
fn it_works_only_so_far_ahead_and_dropping_it_frees_everything() {
    let Some(gpu) = decoder_with(wgpu::Limits::default()).map(Arc::new) else { return };
    let tree = Tree::of_streets(30);
    let (count, shared) = (Arc::new(()), gpu.clone());
    let (counted, made) = (count.clone(), Arc::downgrade(&count));
    let allocate =
        move |bytes| Ok(Counted(marked_buffer(&shared, bytes as usize), counted.clone()));
    let mut loader =
        gpu.clone().loader_with(tree.pack(), street_options(1).prefetch(2), allocate).unwrap();
    for _ in 0..10 {
        drop(loader.next().unwrap().unwrap());
        std::thread::sleep(std::time::Duration::from_millis(20));
        // Each batch holds two fields' buffers, and `count` and `counted` hold a reference each.
        assert!(made.strong_count() <= 2 + 2 * 2);
    }
    drop(loader);
    assert_eq!((made.strong_count(), Arc::strong_count(&gpu)), (1, 1));
}

#[test]
fn a_lost_device_is_an_error_even_where_bad_samples_are_skipped() {
    let Some(gpu) = decoder_with(wgpu::Limits::default()).map(Arc::new) else { return };
    let tree = Tree::of_streets(30);
    let mut loader = gpu.clone().loader(tree.pack(), street_options(1).skip_bad(true)).unwrap();
    loader.next().unwrap().unwrap();
    // This stops the work ahead. wgpu panics if a device is destroyed while another thread reads a mapped buffer.
    loader.restore(loader.state()).unwrap();
    gpu.device().destroy();
    assert_eq!(loader.find_map(Result::err).unwrap().kind(), l3_codec::ErrorKind::Gpu);
}
