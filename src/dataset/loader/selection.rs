//! The fields that a loader takes from a dataset, and reading them.

use super::depths::DepthWatch;
use super::engine::Extent;
use super::field::{ImageField, Pages};
use super::options::{Fit, LoaderOptions};
use super::samples::{Checksum, Dataset, SampleReader};
use crate::codec::lll;
use crate::encoder::encode_raster;
use crate::error::{Error, Result};
use crate::image::RasterSpec;
use crate::magic::FileKind;
use crate::mode::Mode;
use crate::options::EncodeOptions;
use crate::{convert, decoder};

/// A dataset, and options that have been checked against it.
///
/// Throughout the loader, `image` is an index into `options.images`, and `field` one into the dataset's fields.
pub(crate) struct Selection {
    pub dataset: Dataset,
    pub options: LoaderOptions,
    /// The dataset's field number for each of `options.images`.
    pub images: Vec<usize>,
    pub depths: DepthWatch,
}

/// The selected files of one sample, in the order of `options.images` and `options.bytes`.
pub(super) struct SampleFiles {
    pub sample: usize,
    pub images: Vec<Vec<u8>>,
    pub extents: Vec<Extent>,
    pub bytes: Vec<Vec<u8>>,
}

impl Selection {
    pub fn new(dataset: Dataset, options: LoaderOptions) -> Result<Self> {
        let LoaderOptions { batch_size, rank, world_size, prefetch, ref images, ref bytes, .. } =
            options;
        let is_cropped = options.fit != Fit::Largest;
        let names: Vec<_> = images.iter().map(|(name, _)| name).chain(bytes).collect();
        if batch_size == 0 {
            return Err(Error::invalid("the batch size must be at least 1"));
        }
        if rank >= world_size {
            return Err(Error::invalid(format!(
                "rank {rank} is not below the world size {world_size}"
            )));
        }
        if !(1..=64).contains(&prefetch) {
            return Err(Error::invalid(format!("prefetch is {prefetch}, and must be 1 to 64")));
        }
        if options.threads > 1024 {
            return Err(Error::invalid("there can be at most 1024 threads"));
        }
        if is_cropped && !options.same_size {
            return Err(Error::invalid("images that share a crop need `same_size`"));
        }
        if names.is_empty() {
            return Err(Error::invalid("the loader is given no field"));
        }
        if (1..names.len()).any(|at| names[..at].contains(&names[at])) {
            return Err(Error::invalid("a field is given twice"));
        }
        if is_cropped
            && images.iter().any(|(_, field)| field.layout.size() != images[0].1.layout.size())
        {
            return Err(Error::invalid("the layouts share one crop, so they need the same size"));
        }
        for (name, ImageField { layout, pages }) in images {
            if *pages == Pages::Listed(Vec::new()) {
                return Err(Error::invalid(format!("{name}: `pages` names no page")));
            }
            let size = if is_cropped { layout.size() } else { (1, 1) };
            layout.packed(size).shape().map_err(|error| error.within(name))?;
        }
        let mut numbers =
            names.iter().map(|name| dataset.field_number(name)).collect::<Result<Vec<_>>>()?;
        numbers.truncate(images.len());
        Ok(Self { dataset, depths: DepthWatch::new(numbers.len()), options, images: numbers })
    }

    /// Reads a sample, reusing the memory of `images`. An image is not read if `resident_extent` gives its extent.
    pub(super) fn read_sample(
        &self,
        sample: usize,
        mut images: Vec<Vec<u8>>,
        resident_extent: impl Fn(usize) -> Option<Result<Extent>>,
    ) -> Result<SampleFiles> {
        let Self { dataset, options, .. } = self;
        let mut reader = dataset.sample(sample);
        images.resize(self.images.len(), Vec::new());
        let mut extents = Vec::<Extent>::new();
        for (image, file) in images.iter_mut().enumerate() {
            let name_file = |error| dataset.name_file(sample, self.images[image], error);
            let extent =
                resident_extent(image).unwrap_or_else(|| self.read_image(&mut reader, image, file));
            extents.push(extent.map_err(name_file)?);
            let (first, size) = (extents[0].size, extents[image].size);
            if options.same_size && size != first {
                return Err(name_file(Error::invalid(format!(
                    "it is {}x{} and its {} is {}x{}; if that is meant, turn off `same_size`",
                    size.0, size.1, options.images[0].0, first.0, first.1
                ))));
            }
        }
        let bytes = options.bytes.iter().map(|field| reader.read(field)).collect::<Result<_>>()?;
        Ok(SampleFiles { sample, images, extents, bytes })
    }

    /// Replaces `file` with one of a sample's images as an L3 file, and gives its extent. An image
    /// in another format is converted, so that the engines need to know only one.
    pub(super) fn read_image(
        &self,
        reader: &mut SampleReader,
        image: usize,
        file: &mut Vec<u8>,
    ) -> Result<Extent> {
        let (limits, field) = (&self.options.limits, &self.options.images[image].1);
        reader.read_into(self.images[image], file, Checksum::UnlessL3)?;
        let foreign = match FileKind::of(file) {
            Some(FileKind::Image) => None,
            Some(FileKind::Lll) => Some(lll::decode(file, limits)?.into()),
            _ => Some(convert::raster_to_load(file, limits)?),
        };
        if let Some(raster) = foreign {
            *file = encode_raster(&mut raster.rows(), &EncodeOptions::default().mode(Mode::Paeth))?;
        }
        let info = decoder::info_within(file, limits)?;
        let (spec, pages) = (info.spec(), field.slots_for(info.pages)?);
        // The batch is allocated before its decoder checks the limits. One slot of the caller's size is always allowed.
        let is_cropped = self.options.fit != Fit::Largest;
        if !is_cropped || pages > 1 {
            let (width, height) = if is_cropped { field.layout.size() } else { spec.size_of(0) };
            let bands = spec.bands.min(field.layout.channels().bands().into());
            let taken = RasterSpec::new(width, height, bands, spec.element);
            limits.check_raster(&RasterSpec { pages, ..taken })?;
        }
        self.depths.check(&self.options, image, &spec, file)?;
        Ok(Extent::of(&info))
    }
}
