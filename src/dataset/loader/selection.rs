//! The fields that a loader takes from a dataset, and reading them.

use super::collection::field_number;
use super::dataset::Dataset;
use super::depths::DepthWatch;
use super::geometry::Geometry;
use super::options::LoaderOptions;
use super::order::Draw;
use super::placement::Placement;
use super::sample_reader::{self, Checksum, SampleReader};
use super::slots::{ImageSlots, OpenImage};
use super::validation::validate;
use crate::codec::lll;
use crate::container::Head;
use crate::convert;
use crate::encoder::encode_raster;
use crate::error::{Error, Result};
use crate::magic::FileKind;
use crate::mode::Mode;
use crate::options::EncodeOptions;
use crate::reader::Reader;
use rayon::ThreadPool;
use std::sync::Arc;

/// A dataset, and options that have been checked against it.
///
/// Throughout the loader, `image` is an index into `options.images`.
pub(crate) struct Selection {
    pub dataset: Dataset,
    pub options: LoaderOptions,
    pub depths: DepthWatch,
    pub(super) geometry: Geometry,
}

/// What has been read of one sample, in the order of `options.images` and `options.bytes`.
pub(super) struct ReadSample {
    pub draw: Draw,
    pub placement: Placement,
    /// An image's file is here only if it was read whole.
    pub files: Vec<Vec<u8>>,
    pub slots: Vec<ImageSlots>,
    pub bytes: Vec<Vec<u8>>,
}

impl Selection {
    pub fn new(dataset: Dataset, options: LoaderOptions) -> Result<Self> {
        let geometry = validate(&options)?;
        for name in options.images.iter().map(|(name, _)| name).chain(&options.bytes) {
            field_number(dataset.fields(), name)?;
        }
        Ok(Self { dataset, depths: DepthWatch::new(options.images.len()), options, geometry })
    }

    /// Starts the threads that wait for an object store, if the dataset lies in one.
    pub(super) fn fetch_pool(&self) -> Result<Option<ThreadPool>> {
        self.dataset
            .remotes()
            .max_by_key(|remote| remote.in_flight)
            .map(|remote| remote.pool())
            .transpose()
    }

    /// Whether slots may show only a part of their images.
    pub(super) fn takes_regions(&self) -> bool {
        self.geometry.crop.is_some() || self.options.placer.is_some()
    }

    /// Gives a reader for each sample. Those of remote samples have already fetched these fields.
    pub(super) fn readers(
        &self,
        samples: impl Iterator<Item = usize>,
        fields: &[(&str, bool)],
    ) -> Result<Vec<SampleReader<'_>>> {
        let mut readers =
            samples.map(|sample| self.dataset.sample(sample)).collect::<Result<Vec<_>>>()?;
        sample_reader::fetch_ahead(&mut readers, fields)?;
        Ok(readers)
    }

    /// Reads what a batch needs of a sample, reusing the memory of `files`. An image is not read if `resident` gives
    /// its head.
    pub(super) fn read_sample(
        &self,
        mut reader: SampleReader,
        (epoch, draw): (u64, Draw),
        mut files: Vec<Vec<u8>>,
        resident: impl Fn(usize) -> Option<Result<Arc<Head>>>,
    ) -> Result<ReadSample> {
        let (options, geometry) = (&self.options, self.geometry);
        files.resize(options.images.len(), Vec::new());
        let mut opened = Vec::new();
        for (image, file) in files.iter_mut().enumerate() {
            let open = match resident(image) {
                Some(head) => head.map(|head| OpenImage { head, reader: None }),
                None => self.open_image(&mut reader, image, file, self.takes_regions()),
            };
            opened.push(open.map_err(|error| reader.name_file(&options.images[image].0, error))?);
        }

        let (mut placement, mut slots) = (Placement::default(), Vec::new());
        if let Some(full) = options.images.iter().position(|(_, field)| field.downscale == 1) {
            let cut_of =
                |image: &OpenImage| geometry.cut(options, epoch, draw, reader.key(), image.size());
            let shared = cut_of(&opened[full])?;
            for (image, (name, field)) in opened.iter().zip(&options.images) {
                let name_file = |error| reader.name_file(name, error);
                let transform = if options.same_size || geometry.cell > 1 {
                    let reference = (&*options.images[full].0, opened[full].size());
                    let stored = stored_downscale(image.size(), field.downscale, reference)
                        .map_err(name_file)?;
                    shared.transform(stored, field.downscale)
                } else {
                    cut_of(image)?.transform(1, 1)
                };
                slots.push(
                    image
                        .slots(field, &transform, geometry.crop.is_some(), &options.limits)
                        .map_err(name_file)?,
                );
            }
            placement = shared.placement;
        }
        let bytes = options.bytes.iter().map(|field| reader.read(field)).collect::<Result<_>>()?;
        Ok(ReadSample { draw, placement, files, slots, bytes })
    }

    /// Opens one of a sample's images. A large one is left to be read in ranges, if only a part of it is needed.
    /// Any other replaces `file`, and is converted to an L3 file so that the engines need to know only one format.
    pub(super) fn open_image(
        &self,
        sample: &mut SampleReader,
        image: usize,
        file: &mut Vec<u8>,
        needs_part: bool,
    ) -> Result<OpenImage> {
        let (limits, name) = (&self.options.limits, &self.options.images[image].0);
        if needs_part && let Some(range) = sample.open_large_image(name)? {
            let reader = Reader::open_within(range, limits)?;
            self.depths.check(&self.options, image, &reader)?;
            return Ok(OpenImage { head: reader.head.clone(), reader: Some(reader) });
        }
        sample.read_into(name, file, Checksum::UnlessL3)?;
        let foreign = match FileKind::of(file) {
            Some(FileKind::Image) => None,
            Some(FileKind::Lll) => Some(lll::decode(file, limits)?.into()),
            _ => Some(convert::raster_to_load(file, limits)?),
        };
        if let Some(raster) = foreign {
            *file = encode_raster(&mut raster.rows(), &EncodeOptions::default().mode(Mode::Paeth))?;
        }
        let reader = Reader::of_bytes(file, limits)?;
        reader.check_directory()?;
        self.depths.check(&self.options, image, &reader)?;
        Ok(OpenImage { head: reader.head, reader: None })
    }
}

/// Tells how many times smaller an image is than the field of this name and size: 1, or else `downscale`.
fn stored_downscale(
    size: (u32, u32),
    downscale: u32,
    (name, full): (&str, (u32, u32)),
) -> Result<u32> {
    // Programs that shrink images round their sides either way.
    let is_shrunk =
        |side: u32, full: u32| (full / downscale..=full.div_ceil(downscale)).contains(&side);
    if size == full {
        return Ok(1);
    } else if is_shrunk(size.0, full.0) && is_shrunk(size.1, full.1) {
        return Ok(downscale);
    }
    let advice = match downscale {
        1 => {
            "if that is meant, give the smaller field a `downscale`, or turn off `same_size`".into()
        }
        _ => format!(
            "with a downscale of {downscale}, it must be that size or {downscale} times smaller"
        ),
    };
    Err(Error::invalid(format!(
        "it is {}x{} and its {name} is {}x{}; {advice}",
        size.0, size.1, full.0, full.1
    )))
}
