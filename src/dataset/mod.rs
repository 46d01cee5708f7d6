//! Training data: folders and tar shards of samples, and a loader that decodes them in batches.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # let (cityscapes, shards) = (folder.path().join("cityscapes"), folder.path().join("shards"));
//! # for name in ["leftImg8bit/a_leftImg8bit.png", "gtFine/a_gtFine_labelIds.png"] {
//! #     std::fs::create_dir_all(cityscapes.join(name).parent().unwrap())?;
//! #     image::GrayImage::new(1024, 512).save(cityscapes.join(name))?;
//! # }
//! use l3_codec::dataset::{self, Dataset, Fields, Fit, Loader, LoaderOptions, PackOptions};
//! use l3_codec::{Channels, Element, Layout};
//! use std::ops::ControlFlow;
//!
//! let fields = Fields::default()
//!     .field("image", "leftImg8bit/*_leftImg8bit.png")
//!     .field("mask", "gtFine/*_gtFine_labelIds.png");
//! let options = PackOptions::default().fields(fields);
//! dataset::pack(&cityscapes, &shards, &options, |_| ControlFlow::Continue(()))?;
//!
//! let options = LoaderOptions::new(16)
//!     .image("image", Layout::new(768, 768, Channels::Rgb, Element::F16).planar(true))
//!     .image("mask", Layout::new(768, 768, Channels::Stored(1), Element::U8).pad(&[255.0]))
//!     .fit(Fit::RandomCrop)
//!     .shuffle(true);
//! let mut loader = Loader::new(Dataset::open(&shards)?, options)?;
//! for _epoch in 0..10 {
//!     for batch in &mut loader {
//!         let masks: &[u8] = &batch?.images["mask"].data;
//!         assert!(masks.len().is_multiple_of(768 * 768));
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `GpuDecoder::loader` gives the same batches in GPU buffers.

// The parts are `storage`, `pairing`, `shard`, `pack` and `loader`, and each imports only from those before it.
// They share `images` and `pipeline`.
mod images;
pub(crate) mod loader;
mod pack;
mod pairing;
pub(crate) mod pipeline;
pub(crate) mod shard;
mod storage;

pub use loader::batch::{Batch, Images};
pub use loader::dataset::Dataset;
pub use loader::epochs::Loader;
pub use loader::field::{ImageField, Interpolation};
pub use loader::options::{Fit, LoaderOptions, Resize};
pub use loader::placement::{Placement, SampleInfo};
#[doc(hidden)]
pub use loader::sample_reader::SampleReader;
pub use loader::state::{SavedState, State};
pub use pack::options::{PackOptions, UnpackOptions};
pub use pack::progress::{Event, Report};
pub use pack::run::pack;
pub use pack::staging::{is_packed, reindex};
pub use pack::unpack::{unpack, verify};
pub use pairing::fields::Fields;
pub use storage::remote::{RemoteOptions, Store};
