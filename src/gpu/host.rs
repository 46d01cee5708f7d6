//! Decoding through the GPU to host memory, a scratch buffer's worth at a time.

use super::pieces::{Piece, Rounds};
use super::plan::Plan;
use super::record::Opened;
use super::submit::Download;
use super::upload::{Uploaded, Wanted};
use super::work::Work;
use super::{GpuDecoder, borrowed, per_image};
use crate::container::CodedImage;
use crate::cpu;
use crate::error::Result;
use crate::image::Image;
use crate::layout::{Cut, Layout, Mapping, Shape};
use crate::memory::zeroed_bytes;
use rayon::prelude::*;

/// Bytes in one task of a threaded copy.
const COPY_TASK: usize = 1 << 20;

/// An image and its slot in host memory.
struct Item<'a> {
    opened: &'a Opened<'a>,
    shape: Shape,
    slot: &'a mut [u8],
}

impl GpuDecoder {
    /// Decodes to host memory. An image may be larger than the GPU's buffers.
    pub fn decode_batch(&self, files: &[impl AsRef<[u8]> + Sync]) -> Vec<Result<Image>> {
        per_image(files.len(), super::block_on(self.decode_batch_async(files)))
    }

    /// [`Self::decode_batch`] for async code.
    pub async fn decode_batch_async(
        &self,
        files: &[impl AsRef<[u8]> + Sync],
    ) -> Vec<Result<Image>> {
        fn whole(coded: Result<CodedImage<'_>>) -> Result<(Opened<'_>, Vec<u8>)> {
            let coded = coded?;
            let pixels = zeroed_bytes(coded.header.image_bytes())?;
            let cut = Cut::whole(coded.header.width, coded.header.height);
            Ok(((coded, Mapping { cut, tables: None }), pixels))
        }
        fn item<'a>(image: &'a mut Result<(Opened<'_>, Vec<u8>)>) -> Result<Item<'a>> {
            let (opened, slot) = image.as_mut().map_err(|error| error.clone())?;
            let header = &opened.0.header;
            let shape = Layout::stored(header.width, header.height, header.pixel_type).shape()?;
            Ok(Item { opened, shape, slot })
        }
        let mut images: Vec<_> = self.open_files(files).into_iter().map(whole).collect();
        let verdicts = self.decode_items(images.iter_mut().map(item).collect()).await;
        let finish = |(verdict, image): (Result<()>, Result<(Opened, _)>)| {
            let ((coded, _), pixels) = verdict.and(image)?;
            coded.image_from(pixels)
        };
        verdicts.into_iter().zip(images).map(finish).collect()
    }

    /// What [`Decoder::decode_batch_into`](crate::Decoder::decode_batch_into) does on a GPU.
    pub(crate) async fn decode_batch_into(
        &self,
        views: &[crate::layout::View<impl AsRef<[u8]> + Sync>],
        layout: &Layout,
        output: &mut [u8],
    ) -> Result<Vec<Result<()>>> {
        let shape = layout.shape()?;
        let slots = shape.slots(views.len(), output)?;
        let opened = self.open_views(views, layout);
        let items = (opened.iter().zip(slots))
            .map(|(opened, slot)| Ok(Item { opened: borrowed(opened)?, shape, slot }))
            .collect();
        Ok(self.decode_items(items).await)
    }

    async fn decode_items(&self, mut items: Vec<Result<Item<'_>>>) -> Vec<Result<()>> {
        let mut rounds = Rounds::new(&self.link, 1);
        for (number, entry) in items.iter_mut().enumerate() {
            let Ok(Item { opened: (coded, mapping), shape, .. }) = entry else { continue };
            // All checksums come before the first pixel is written.
            let added = rounds.add(number, shape).and_then(|pieces| match pieces {
                1 => Ok(()),
                _ => cpu::verify_window(coded, &mapping.cut.window(&coded.header)),
            });
            if let Err(error) = added {
                *entry = Err(error);
            }
        }
        for round in rounds.rounds {
            let verdicts = per_image(round.len(), self.decode_round(&round, &mut items).await);
            for (piece, verdict) in round.iter().zip(verdicts) {
                if let (Ok(_), Err(error)) = (&items[piece.image], verdict) {
                    items[piece.image] = Err(error);
                }
            }
        }
        items.into_iter().map(|item| item.map(drop)).collect()
    }

    /// Gives a verdict for each piece.
    async fn decode_round(
        &self,
        round: &[Piece],
        items: &mut [Result<Item<'_>>],
    ) -> Result<Vec<Result<()>>> {
        let (work, download) = self.prepare_round(round, items)?;
        let (verdicts, views) = self.run(work, vec![download]).await?;
        for (piece, _) in round.iter().zip(&verdicts).filter(|(_, verdict)| verdict.is_ok()) {
            if let Ok(item) = &mut items[piece.image] {
                item.receive(piece, &views[0][piece.at as usize..]);
            }
        }
        Ok(verdicts)
    }

    fn prepare_round(&self, round: &[Piece], items: &[Result<Item>]) -> Result<(Work, Download)> {
        let want = |piece: &Piece| {
            let (coded, mapping) = borrowed(&items[piece.image])?.opened;
            let window = mapping.cut.in_rows(piece.rows.clone()).window(&coded.header);
            Wanted::new(&self.link, coded, window)
        };
        let (images, slots) = self.stream(&round.par_iter().map(want).collect::<Vec<_>>())?;
        let (scratch, mut plan) = (self.scratch(round.iter())?, Plan::new(&self.link));
        let add = |(number, (piece, image)): (usize, (&Piece, Result<Uploaded>))| {
            let (_, Mapping { cut, tables }) = borrowed(&items[piece.image])?.opened;
            let (cut, place) = (cut.in_rows(piece.rows.clone()), piece.place(&scratch, false));
            plan.add(&image?, &cut, tables.as_ref(), place, number)
        };
        let verdicts = round.iter().zip(images).enumerate().map(add).collect();
        let work = Work::new(self, slots, vec![(plan.dispatches, Vec::new())], verdicts)?;
        Ok((work, Download { buffer: scratch, bytes: 0..round.last().map_or(0, Piece::end) }))
    }
}

impl Item<'_> {
    /// Copies a piece's rows, which `packed` starts with.
    fn receive(&mut self, piece: &Piece, packed: &[u8]) {
        let row_bytes = self.shape.row_bytes() as usize;
        let planes = self.shape.rows(self.slot).into_iter();
        let rows = planes
            .flat_map(|rows| rows.take(piece.rows.end as usize).skip(piece.rows.start as usize));
        let rows: Vec<_> = rows.zip(packed.chunks(row_bytes)).collect();
        let tasks = rows.into_par_iter().with_min_len(COPY_TASK.div_ceil(row_bytes));
        tasks.for_each(|(row, packed)| row.copy_from_slice(packed));
    }
}
