//! Generated datasets on disk.

mod accounting;
mod loader;
mod loader_order;
pub mod loader_regions;
mod loader_remote;
mod shard_damage;
mod shard_options;
mod shards;

use crate::support::*;
use l3_codec::convert::{self, Format};
use l3_codec::dataset::{self, Dataset, Event, Fields, Fit, LoaderOptions, PackOptions};
use l3_codec::{Channels, Element, Image, Layout, PixelType};
use std::collections::BTreeMap;
use std::fs;
use std::ops::ControlFlow;
use std::path::PathBuf;

pub struct Tree(tempfile::TempDir);

pub fn go_on(_: Event) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

/// The kind of the `io::Error` that caused an error.
pub fn io_kind(error: &l3_codec::Error) -> Option<std::io::ErrorKind> {
    Some(std::error::Error::source(error)?.downcast_ref::<std::io::Error>()?.kind())
}

pub fn street_fields() -> Fields {
    Fields::default()
        .field("image", "images/*.png")
        .field("mask", "masks/*_ids.png")
        .field("label", "labels/*.txt")
}

/// A sample's image and mask. Samples differ in size, and the mask is the image's red.
pub fn street(sample: usize) -> [Image; 2] {
    let number = sample as u32;
    let (width, height) = (30 + number * 37 % 50, 25 + number * 23 % 40);
    [PixelType::RGB8, PixelType::GRAY8].map(|pixel| {
        image_from(width, height, pixel, |x, y, channel| x * (y + 1) + number + channel)
    })
}

/// Random crops and flips of all fields, in a random order.
pub fn street_options(batch_size: usize) -> LoaderOptions {
    LoaderOptions::new(batch_size)
        .image("image", Layout::new(48, 40, Channels::Rgb, Element::U8))
        .image("mask", Layout::new(48, 40, Channels::Stored(1), Element::U8))
        .bytes("label")
        .fit(Fit::RandomCrop)
        .flip(true)
        .shuffle(true)
}

impl Tree {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With samples of `street_fields` in the folder `in`.
    pub fn of_streets(samples: usize) -> Self {
        let tree = Self::new();
        for sample in 0..samples {
            let [image, mask] =
                street(sample).map(|image| convert::write(&image, Format::Png).unwrap().bytes);
            tree.write(&format!("in/images/{sample:02}.png"), &image);
            tree.write(&format!("in/masks/{sample:02}_ids.png"), &mask);
            tree.write(&format!("in/labels/{sample:02}.txt"), format!("label {sample}").as_bytes());
        }
        tree
    }

    /// Packs `in` to `shards`.
    pub fn pack(&self) -> Dataset {
        let options = PackOptions::default().fields(street_fields()).shard_bytes(50_000);
        dataset::pack(self.path("in"), self.path("shards"), &options, go_on).unwrap();
        Dataset::open(self.path("shards")).unwrap()
    }

    /// Makes sample 1 no image, and damages sample 2 where only decoding finds it.
    pub fn with_bad_samples(self) -> Self {
        self.write("in/masks/01_ids.png", b"not an image");
        let mut parts = Parts::of(&l3_codec::encode(&street(2)[0], &Default::default()).unwrap());
        parts.payload.fill(0);
        self.write("in/images/02.png", &parts.sealed());
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: &[u8]) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn contents(&self, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        let entries = walkdir::WalkDir::new(self.path(folder)).into_iter().flatten();
        (entries.filter(|entry| entry.file_type().is_file()))
            .map(|entry| {
                (
                    entry.path().strip_prefix(self.path(folder)).unwrap().into(),
                    fs::read(entry.path()).unwrap(),
                )
            })
            .collect()
    }
}
