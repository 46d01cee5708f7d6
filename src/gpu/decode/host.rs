//! Decoding through the GPU to host memory, in rounds that each fill the scratch buffer once.

use super::super::device::context::{DeviceContext, Download};
use super::super::device::work::{Outcome, Work};
use super::launch::WorkBuilder;
use super::upload::stream;
use crate::error::Result;
use crate::gpu_plan::image::host::{HostSlot, plan_rounds};
use crate::gpu_plan::image::open::OpenedView;
use crate::gpu_plan::image::scratch::{SlotPiece, scratch_bytes};
use crate::gpu_plan::image::upload::UploadRequest;
use crate::gpu_plan::results::borrowed;
use crate::layout::Mapping;
use rayon::prelude::*;

/// Fills the slots, and gives a result for each. It blocks this thread while the GPU works.
pub(crate) fn decode(context: &DeviceContext, mut slots: Vec<Result<HostSlot>>) -> Vec<Result<()>> {
    for round in plan_rounds(context.limits, &mut slots) {
        let prepared = prepare_round(context, &round, &slots);
        let outcome = prepared.and_then(|(work, download)| work.submit(context, vec![download]));
        receive_round(&round, outcome, &mut slots);
    }
    slots.into_iter().map(|slot| slot.map(drop)).collect()
}

/// Does what [`decode`] does, but yields while the GPU works.
pub(crate) async fn decode_async(
    context: &DeviceContext,
    mut slots: Vec<Result<HostSlot<'_>>>,
) -> Vec<Result<()>> {
    for round in plan_rounds(context.limits, &mut slots) {
        let outcome = match prepare_round(context, &round, &slots) {
            Ok((work, download)) => work.submit_async(context, vec![download]).await,
            Err(error) => Err(error),
        };
        receive_round(&round, outcome, &mut slots);
    }
    slots.into_iter().map(|slot| slot.map(drop)).collect()
}

/// Gives work with a result for each piece, and the download of the scratch buffer.
fn prepare_round(
    context: &DeviceContext,
    round: &[SlotPiece],
    slots: &[Result<HostSlot>],
) -> Result<(Work, Download)> {
    let request = |piece: &SlotPiece| {
        let OpenedView { coded, mapping } = borrowed(&slots[piece.image])?.view;
        let window = mapping.visible.in_rows(piece.rows.clone()).window(&coded.header);
        UploadRequest::new(&context.limits, coded, window)
    };
    let upload = stream(context, &round.par_iter().map(request).collect::<Vec<_>>())?;
    let bytes = scratch_bytes(round);
    let scratch = context.scratch_buffer(bytes)?;
    let mut builder = WorkBuilder::new(context, None);
    let scratch_id = builder.buffers.id(&scratch);
    let add = |(number, piece): (usize, &SlotPiece)| {
        let Mapping { visible, tables } = &borrowed(&slots[piece.image])?.view.mapping;
        let image = borrowed(&upload.images[number])?;
        let visible = visible.in_rows(piece.rows.clone());
        builder.add(number, image, &visible, tables.as_ref(), piece.slot(scratch_id, false))
    };
    let results = round.iter().enumerate().map(add).collect();
    Ok((builder.finish(upload.staging, results)?, Download { buffer: scratch, bytes: 0..bytes }))
}

/// Copies each decoded piece to its slot. A slot is replaced by the error of its first piece that failed.
fn receive_round(round: &[SlotPiece], outcome: Result<Outcome>, slots: &mut [Result<HostSlot>]) {
    for (number, piece) in round.iter().enumerate() {
        let Ok(slot) = &mut slots[piece.image] else { continue };
        let received = borrowed(&outcome).and_then(|(results, views)| {
            borrowed(&results[number])?;
            slot.receive(piece, &views[0]);
            Ok(())
        });
        if let Err(error) = received {
            slots[piece.image] = Err(error);
        }
    }
}
