//! Decoding within the application's command encoder, from files or from resident images.

use super::pieces::Rounds;
use super::plan::Plan;
use super::ring::Slot;
use super::upload::{Uploaded, Wanted, upload};
use super::work::Work;
use super::{GpuDecoder, Status, Target, borrowed, wgpu};
use crate::container::{CodedImage, ImageFile};
use crate::error::{Error, Result};
use crate::info::Info;
use crate::layout::{Layout, Mapping, View};
use rayon::prelude::*;
use std::borrow::Borrow;
use std::sync::Arc;

/// A verified image that stays on the GPU in its coded form, to be decoded again and again.
///
/// Clones are cheap. Images that were uploaded together share buffers, which are freed with the last.
#[derive(Clone, Debug)]
pub struct ResidentImage(Arc<(Uploaded, Info)>);

impl ResidentImage {
    /// Size, pixel type and metadata.
    pub fn info(&self) -> &Info {
        &self.0.1
    }
}

/// A file, and how it reaches its slot.
pub(super) type Opened<'a> = (CodedImage<'a>, Mapping);

impl GpuDecoder {
    /// Verifies the views' files, and adds commands that upload and decode each view into its slot.
    /// Commands that follow in the encoder see the pixels. Nothing is submitted or waited for.
    ///
    /// The files are copied before it returns, on the current rayon pool, into mapped buffers that
    /// are used again when the GPU is done with them. To bound their number, wait for an earlier
    /// [`Status`] before recording another batch.
    ///
    /// It fails, with nothing recorded, if the target is too small, or the device refuses a buffer or has no
    /// compute shaders.
    /// What is wrong with one image goes to the status, and does not affect the others.
    pub fn record(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        views: &[View<impl AsRef<[u8]> + Sync>],
        target: &Target,
    ) -> Result<Status> {
        Ok(self.prepare(views, target)?.record(encoder))
    }

    pub(crate) fn prepare(
        &self,
        views: &[View<impl AsRef<[u8]> + Sync>],
        target: &Target,
    ) -> Result<Work> {
        self.link.check_compute()?;
        target.check_room_for(views.len())?;
        let opened = self.open_views(views, &target.layout);
        let want = |opened| {
            let (coded, mapping): &Opened = borrowed(opened)?;
            Wanted::new(&self.link, coded, mapping.cut.window(&coded.header))
        };
        let (images, slots) = self.stream(&opened.par_iter().map(want).collect::<Vec<_>>())?;
        let batch = (images.iter().zip(&opened))
            .map(|(image, opened)| Ok((borrowed(image)?, &borrowed(opened)?.1)));
        self.work_for(batch.collect(), slots, target)
    }

    /// Verifies files and keeps them on the GPU. They cross with the queue's next submission.
    pub fn upload(&self, files: &[impl AsRef<[u8]> + Sync]) -> Vec<Result<ResidentImage>> {
        let batch = self.open_files(files);
        let take = |bytes| Slot::resident(&self.link, bytes);
        let images = match upload(&self.link, &self.whole(&batch), take) {
            Ok((images, _)) => images,
            Err(error) => return vec![Err(error); files.len()],
        };
        (images.into_iter().zip(&batch))
            .map(|(image, coded)| Ok(ResidentImage(Arc::new((image?, borrowed(coded)?.info())))))
            .collect()
    }

    /// [`Self::record`] for images that are already on this device: no coded byte crosses again.
    pub fn record_resident(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        views: &[View<impl Borrow<ResidentImage>>],
        target: &Target,
    ) -> Result<Status> {
        self.link.check_compute()?;
        target.check_room_for(views.len())?;
        let map = |view: &View<_>| {
            let info = Borrow::<ResidentImage>::borrow(&view.source).info();
            target.layout.map(view, (info.width, info.height), info.pixel_type, &info.metadata)
        };
        let mappings: Vec<_> = views.iter().map(map).collect();
        let batch = (views.iter().zip(&mappings))
            .map(|(view, mapping)| Ok((&view.source.borrow().0.0, borrowed(mapping)?)));
        Ok(self.work_for(batch.collect(), Vec::new(), target)?.record(encoder))
    }

    fn open<'a>(&self, file: &'a [u8]) -> Result<CodedImage<'a>> {
        self.link.check_compute()?;
        match ImageFile::parse(file, &self.limits)? {
            ImageFile::L3(coded) => Ok(coded),
            ImageFile::Lll(_) => Err(Error::unsupported("LLL. files decode only on the CPU")),
        }
    }

    pub(super) fn open_files<'a>(
        &self,
        files: &'a [impl AsRef<[u8]> + Sync],
    ) -> Vec<Result<CodedImage<'a>>> {
        files.par_iter().map(|file| self.open(file.as_ref())).collect()
    }

    pub(super) fn open_views<'a, T: AsRef<[u8]> + Sync>(
        &self,
        views: &'a [View<T>],
        layout: &Layout,
    ) -> Vec<Result<Opened<'a>>> {
        let open = |view: &'a View<T>| {
            let coded = self.open(view.source.as_ref())?;
            let mapping = layout.map_coded(view, &coded)?;
            Ok((coded, mapping))
        };
        views.par_iter().map(open).collect()
    }

    /// All patches of each image.
    pub(crate) fn whole<'a>(&self, batch: &'a [Result<CodedImage<'a>>]) -> Vec<Result<Wanted<'a>>> {
        let want = |coded: &'a CodedImage| Wanted::new(&self.link, coded, coded.header.window());
        batch.par_iter().map(|coded| borrowed(coded).and_then(want)).collect()
    }

    /// Uploads through the ring.
    pub(crate) fn stream(
        &self,
        batch: &[Result<Wanted>],
    ) -> Result<(Vec<Result<Uploaded>>, Vec<Slot>)> {
        upload(&self.link, batch, |bytes| self.coded.take(&self.link, bytes))
    }

    fn work_for(
        &self,
        mut batch: Vec<Result<(&Uploaded, &Mapping)>>,
        slots: Vec<Slot>,
        target: &Target,
    ) -> Result<Work> {
        let Some(texture) = target.copied() else {
            let mut plan = Plan::new(&self.link);
            let add = |(number, entry): (usize, Result<(&Uploaded, &Mapping)>)| {
                let (image, Mapping { cut, tables }) = entry?;
                let place = target.place(number).expect("shaders write what is not copied");
                plan.add(image, cut, tables.as_ref(), place, number)
            };
            let verdicts = batch.into_iter().enumerate().map(add).collect();
            return Work::new(self, slots, vec![(plan.dispatches, Vec::new())], verdicts);
        };

        let mut rounds = Rounds::new(&self.link, wgpu::COPY_BYTES_PER_ROW_ALIGNMENT.into());
        for (number, _) in batch.iter().enumerate().filter(|(_, entry)| entry.is_ok()) {
            rounds.add(number, &target.shape)?;
        }
        let scratch = self.scratch(rounds.rounds.iter().flatten())?;
        let mut passes = Vec::new();
        for round in rounds.rounds {
            let (mut plan, mut copies) = (Plan::new(&self.link), Vec::new());
            for piece in round {
                let Ok((image, Mapping { cut, tables })) = batch[piece.image] else { continue };
                let (cut, place) =
                    (cut.in_rows(piece.rows.clone()), piece.place(&scratch, texture.is_bgr()));
                match plan.add(image, &cut, tables.as_ref(), place, piece.image) {
                    Ok(()) => copies.push(texture.copy(&piece, &scratch)),
                    Err(error) => batch[piece.image] = Err(error),
                }
            }
            passes.push((plan.dispatches, copies));
        }
        Work::new(self, slots, passes, batch.into_iter().map(|entry| entry.map(drop)).collect())
    }
}
