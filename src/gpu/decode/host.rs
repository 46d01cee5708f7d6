//! Decoding through the GPU to host memory, in rounds that each fill the scratch buffer once.

use super::super::device::context::DeviceContext;
use super::super::device::submission::Download;
use super::super::device::work::{Outcome, Work};
use super::launch::WorkBuilder;
use super::upload::stream;
use crate::error::Result;
use crate::gpu_plan::image::host::{HostSlot, plan_rounds};
use crate::gpu_plan::image::scratch::{SlotPiece, scratch_bytes};
use crate::gpu_plan::results::borrowed;

/// Fills the slots, and gives a result for each. It blocks this thread while the GPU works.
pub(crate) fn decode(context: &DeviceContext, mut slots: Vec<Result<HostSlot>>) -> Vec<Result<()>> {
    // Each round is submitted before the last one is copied out, so that the GPU and the host work at once.
    let (rounds, mut last) = (plan_rounds(context.limits, &mut slots), None);
    for round in rounds.iter().map(Some).chain([None]) {
        let start = |round: &Vec<_>| {
            prepare_round(context, round, &slots)
                .and_then(|(work, download)| work.start(context, vec![download]))
        };
        if let Some((round, started)) = std::mem::replace(&mut last, round.zip(round.map(start))) {
            receive_round(round, started.and_then(|wait| wait()), &mut slots);
        }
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
    let narrow =
        |piece: &SlotPiece| Ok(borrowed(&slots[piece.image])?.view.in_rows(piece.rows.clone()));
    let views: Vec<Result<_>> = round.iter().map(narrow).collect();
    let upload = stream(context, &views.iter().map(borrowed).collect::<Vec<_>>())?;
    let bytes = scratch_bytes(round);
    let scratch = context.scratch_buffer(bytes)?;
    let mut builder = WorkBuilder::new(context);
    let scratch_id = builder.buffers.id(&scratch);
    let add = |(number, piece): (usize, &SlotPiece)| {
        builder.add(number, borrowed(&upload.items[number])?, piece.slot(scratch_id, false))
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
