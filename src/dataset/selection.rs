//! The fields that a loader takes from a dataset, and reading them.

use super::depths::DepthWatch;
use super::{Checksum, Dataset, Fit, LoaderOptions};
use crate::codec::lll;
use crate::error::{Error, Result};
use crate::magic::FileKind;
use crate::mode::Mode;
use crate::{EncodeOptions, convert, decoder};

/// A dataset, and options that suit it.
pub(crate) struct Selection {
    pub dataset: Dataset,
    pub options: LoaderOptions,
    /// The field numbers of `options.images`.
    pub images: Vec<usize>,
    pub depths: DepthWatch,
}

impl Selection {
    pub fn new(dataset: Dataset, options: LoaderOptions) -> Result<Self> {
        let LoaderOptions { batch_size, rank, world_size, prefetch, ref images, ref bytes, .. } =
            options;
        let is_cropped = options.fit != Fit::Largest;
        let names: Vec<_> = images.iter().map(|(name, _)| name).chain(bytes).collect();
        let refusals = [
            (batch_size == 0, "the batch size must be at least 1".to_owned()),
            (rank >= world_size, format!("rank {rank} is not below the world size {world_size}")),
            (!(1..=64).contains(&prefetch), format!("prefetch is {prefetch}, and must be 1 to 64")),
            (options.threads > 1024, "there can be at most 1024 threads".into()),
            (is_cropped && !options.same_size, "images that share a crop need `same_size`".into()),
            (names.is_empty(), "the loader is given no field".into()),
            (
                (1..names.len()).any(|at| names[..at].contains(&names[at])),
                "a field is given twice".into(),
            ),
            (
                is_cropped && images.iter().any(|(_, layout)| layout.size() != images[0].1.size()),
                "the layouts share one crop, so they need the same size".into(),
            ),
        ];
        if let Some((_, cause)) = refusals.into_iter().find(|(applies, _)| *applies) {
            return Err(Error::invalid(cause));
        }
        for (name, layout) in images {
            let size = if is_cropped { layout.size() } else { (1, 1) };
            layout.packed(size).shape().map_err(|error| error.within(name))?;
        }
        let mut numbers =
            names.iter().map(|name| dataset.field_number(name)).collect::<Result<Vec<_>>>()?;
        numbers.truncate(images.len());
        Ok(Self { dataset, depths: DepthWatch::new(numbers.len()), options, images: numbers })
    }

    /// Replaces `file` with one of a sample's images as an L3 file, and gives its size.
    pub fn read_image(
        &self,
        sample: usize,
        image: usize,
        file: &mut Vec<u8>,
    ) -> Result<(u32, u32)> {
        let limits = &self.options.limits;
        self.dataset.read_into(sample, self.images[image], file, Checksum::UnlessL3)?;
        if !file.starts_with(&FileKind::Image.magic()) {
            let image = match file.starts_with(&FileKind::Lll.magic()) {
                true => lll::decode(file, limits)?,
                false => convert::read_to_load(file, limits)?,
            };
            *file = crate::encode(&image, &EncodeOptions::default().mode(Mode::Paeth))?;
        }
        let info = decoder::info_within(file, limits)?;
        self.depths.check(&self.options, image, info.pixel_type.depth(), file)?;
        Ok((info.width, info.height))
    }
}
