//! Plans the views of a batch on either route.
//!
//! On the assembled route, parts are first decoded to the *digit buffer*, and then assembled from there. A *stage*
//! fills that buffer once and empties it again.

use super::assemble::{AssemblyPlan, DecodedPart, Rows};
use super::dispatch::{GpuSlot, ImagePlan, SlotStart};
use super::job::LANE_COLUMNS;
use super::upload::UploadedImage;
use crate::error::Result;
use crate::gpu_plan::device::{ALIGNMENT, BufferId, DeviceLimits};
use crate::layout::{Assembly, Layout, Route, Selection, Shape, Slice, VisibleArea};

/// This bounds the digit buffer, in bytes. A large GPU needs about this much work at once to be kept busy.
const LARGEST_DIGIT_BUFFER: u64 = 512 << 20;

/// An image on the GPU, and the buffer of each of its bands.
pub(crate) type PlannedPart<'a> = (&'a UploadedImage, Vec<BufferId>);

/// All of its decodes run before any of its assemblies.
pub(crate) struct Stage {
    pub decodes: ImagePlan,
    pub assemblies: AssemblyPlan,
    /// It fills this many bytes of the digit buffer.
    pub digit_bytes: u64,
}

pub(crate) struct Stages {
    limits: DeviceLimits,
    digit_buffer: BufferId,
    /// There is always at least one.
    pub stages: Vec<Stage>,
}

impl Stage {
    fn new(limits: DeviceLimits) -> Self {
        Self {
            decodes: ImagePlan::new(limits),
            assemblies: AssemblyPlan::new(limits),
            digit_bytes: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.decodes.dispatches.is_empty() && self.assemblies.dispatches.is_empty()
    }
}

impl Stages {
    pub fn new(limits: DeviceLimits, digit_buffer: BufferId) -> Self {
        Self { limits, digit_buffer, stages: vec![Stage::new(limits)] }
    }

    fn last(&mut self) -> &mut Stage {
        self.stages.last_mut().expect("there is always one")
    }

    /// Adds the jobs that write a view, from the start of `slot`. They report to the status words with this number.
    pub fn add(
        &mut self,
        view: &Selection<PlannedPart>,
        slot: GpuSlot,
        status_at: usize,
    ) -> Result<()> {
        for slice in &view.slices {
            let shape = Shape { height: slice.rows.len() as u32, ..view.shape_in(slot.shape) };
            let slot = slot.within(&shape, 0, slice.rows.start);
            match &view.route {
                Route::Direct(tables) => {
                    let plan = &mut self.last().decodes;
                    if let Some((image, buffers)) = slice.parts.first() {
                        plan.add_image(
                            image,
                            buffers,
                            &slice.visible,
                            tables.as_ref(),
                            slot,
                            status_at,
                        )?;
                    }
                    plan.add_padding(&slice.visible.destination(), slot, status_at)?;
                }
                Route::Assembled(assembly) => {
                    self.add_assembled(slice, assembly, slot, status_at)?
                }
            }
        }
        Ok(())
    }

    fn add_assembled(
        &mut self,
        slice: &Slice<PlannedPart>,
        assembly: &Assembly,
        slot: GpuSlot,
        status_at: usize,
    ) -> Result<()> {
        let shown = slice.visible.destination();
        // Rows of a whole number of lanes start at multiples of 16 bytes, where the decoders store fastest.
        let row_pixels = (shown.columns.len() as u32).next_multiple_of(LANE_COLUMNS);
        let pixel_bytes: usize =
            slice.parts.iter().map(|(image, _)| image.header.pixel_type.bytes_per_pixel()).sum();
        let row_bytes = u64::from(row_pixels) * pixel_bytes as u64;
        let capacity =
            self.limits.room().min(self.limits.pass_bytes.max(row_bytes)).min(LARGEST_DIGIT_BUFFER);
        if row_bytes > capacity {
            return Err(self.limits.row_too_large());
        }
        let mut start = shown.rows.start;
        while start < shown.rows.end {
            let mut rows = (capacity / row_bytes).min((shown.rows.end - start).into()) as u32;
            let side = slice.parts[0].0.header.patch_height;
            if start + rows < shown.rows.end && rows >= side {
                // Ending with a whole row of patches spares the next stage from decoding that row again.
                rows -= (slice.visible.source.rows.start + start - shown.rows.start + rows) % side;
            }
            if self.last().digit_bytes + row_bytes * u64::from(rows) > capacity {
                self.stages.push(Stage::new(self.limits));
            }
            let digit_buffer = self.digit_buffer;
            let stage = self.last();
            let source = slice.visible.in_rows(start..start + rows).source;
            let (size, visible) = (
                (source.columns.len() as u32, rows),
                VisibleArea { source, ..VisibleArea::default() },
            );
            let mut parts = Vec::new();
            for (image, buffers) in &slice.parts {
                let (pixel, at) = (image.header.pixel_type, stage.digit_bytes);
                let stride = u64::from(row_pixels) * pixel.bytes_per_pixel() as u64;
                let shape = &Layout::stored(size, pixel.channels().into(), pixel.element())
                    .row_stride(stride)
                    .shape()?;
                let digits =
                    GpuSlot { shape, is_bgr: false, start: SlotStart::Buffer(digit_buffer, at) };
                stage.decodes.add_image(image, buffers, &visible, None, digits, status_at)?;
                stage.digit_bytes += shape.image_stride;
                parts.push(DecodedPart { at: at as u32, pixel });
            }
            let (columns, flip) = (shown.columns.clone(), slice.visible.flip);
            let shown = Rows { rows: start..start + rows, columns, flip, row_pixels, parts };
            stage.assemblies.add(assembly, &shown, slot, status_at)?;
            stage.digit_bytes = stage.digit_bytes.next_multiple_of(ALIGNMENT);
            start += rows;
        }
        for rows in [0..shown.rows.start, shown.rows.end..slot.shape.height] {
            self.last().assemblies.add(
                assembly,
                &Rows { rows, ..Rows::default() },
                slot,
                status_at,
            )?;
        }
        Ok(())
    }
}
