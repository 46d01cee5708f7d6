//! The host's share of decoding to host memory: it sorts slots into rounds, and copies each round's pixels out.

use super::open::{OpenedView, WholeFile};
use super::scratch::{ScratchRounds, SlotPiece};
use crate::cpu;
use crate::error::Result;
use crate::gpu_plan::device::DeviceLimits;
use crate::gpu_plan::results::borrowed;
use crate::image::Image;
use crate::layout::{Layout, Shape};
use crate::limits::Limits;
use crate::memory::zeroed_bytes;
use crate::reader::Reader;
use rayon::prelude::*;

/// One task of a threaded copy moves at least this many bytes.
const COPY_TASK_BYTES: usize = 256 << 10;

/// A view, and its slot in host memory.
pub(crate) struct HostSlot<'a> {
    pub view: &'a OpenedView<'a>,
    shape: Shape,
    bytes: &'a mut [u8],
}

impl<'a> HostSlot<'a> {
    /// Pairs each view with its slot of `output`. It fails if the layout is invalid or `output` is too short.
    pub fn for_views(
        views: &'a [Result<OpenedView<'a>>],
        layout: &Layout,
        output: &'a mut [u8],
    ) -> Result<Vec<Result<Self>>> {
        let shape = layout.shape()?;
        let slots = views.iter().zip(shape.slots(views.len(), output)?);
        let pair = |(view, bytes)| {
            let view: &OpenedView = borrowed(view)?;
            view.check_unplaced().map(|()| Self { view, shape, bytes })
        };
        Ok(slots.map(pair).collect())
    }

    /// Copies a piece's rows from the scratch buffer's bytes.
    pub fn receive(&mut self, piece: &SlotPiece, scratch: &[u8]) {
        let row_bytes = self.shape.row_bytes() as usize;
        let planes = self.shape.rows(self.bytes).into_iter();
        let rows = planes
            .flat_map(|rows| rows.take(piece.rows.end as usize).skip(piece.rows.start as usize));
        let rows: Vec<_> = rows.zip(scratch[piece.at as usize..].chunks(row_bytes)).collect();
        let tasks = rows.into_par_iter().with_min_len(COPY_TASK_BYTES.div_ceil(row_bytes));
        tasks.for_each(|(row, packed)| row.copy_from_slice(packed));
    }
}

/// Sorts the slots into rounds. A slot that cannot be decoded is replaced by its error.
pub(crate) fn plan_rounds(
    limits: DeviceLimits,
    slots: &mut [Result<HostSlot>],
) -> Vec<Vec<SlotPiece>> {
    let mut rounds = ScratchRounds::new(limits, 1);
    for (number, slot) in slots.iter_mut().enumerate() {
        let Ok(HostSlot { view, shape, .. }) = slot else {
            continue;
        };
        // A bad checksum must leave the slot untouched, so a slot of several pieces is verified beforehand.
        let added = match rounds.add(number, shape) {
            Ok(1) => Ok(()),
            Ok(_) => cpu::verify_view(view),
            Err(error) => Err(error),
        };
        if let Err(error) = added {
            *slot = Err(error);
        }
    }
    rounds.rounds
}

/// A whole image that is being decoded to memory of its own.
pub(crate) struct PendingImage<'a> {
    file: WholeFile<'a>,
    pixels: Vec<u8>,
}

impl<'a> PendingImage<'a> {
    pub fn new(reader: Reader<'a>, limits: &Limits) -> Result<Self> {
        reader.spec().page_type()?;
        let file = WholeFile::open(reader, limits)?;
        Ok(Self { pixels: zeroed_bytes(file.head.spec.bytes_in(1) as usize)?, file })
    }

    pub fn slot(&mut self) -> Result<HostSlot<'_>> {
        Ok(HostSlot {
            view: &self.file.view,
            shape: self.file.layout.shape()?,
            bytes: &mut self.pixels,
        })
    }

    pub fn finish(self) -> Result<Image> {
        self.file.head.spec.image_from(self.pixels)
    }
}

/// Whole images that are being decoded to memory of their own.
pub(crate) struct PendingImages<'a>(pub Vec<Result<PendingImage<'a>>>);

impl PendingImages<'_> {
    pub fn slots(&mut self) -> Vec<Result<HostSlot<'_>>> {
        self.0
            .iter_mut()
            .map(|image| image.as_mut().map_err(|error| error.clone())?.slot())
            .collect()
    }

    /// Takes the result of decoding each slot, and gives the images.
    pub fn finish(self, results: Vec<Result<()>>) -> Vec<Result<Image>> {
        results.into_iter().zip(self.0).map(|(result, image)| result.and(image)?.finish()).collect()
    }
}
