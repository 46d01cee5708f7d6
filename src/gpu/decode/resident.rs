//! Files that stay on the GPU in their coded form.

use super::super::device::context::DeviceContext;
use super::super::device::staging::StagingBuffer;
use super::upload::{ImageUpload, upload};
use crate::container::{CodedImage, Head};
use crate::error::Result;
use crate::gpu_plan::image::upload::UploadRequest;
use crate::gpu_plan::results::borrowed;
use crate::info::Info;
use crate::layout::{Layout, Selection, View};
use crate::limits::Limits;
use rayon::prelude::*;
use std::fmt;
use std::sync::Arc;

/// A verified image that stays on the GPU in its coded form, with all its pages and levels, to be decoded again
/// and again.
///
/// Clones are cheap. Images that were uploaded together share buffers, which are freed with the last.
#[derive(Clone)]
pub struct ResidentImage(Arc<Resident>);

struct Resident {
    head: Arc<Head>,
    info: Info,
    /// These are in the order of the file's directory.
    parts: Vec<ImageUpload>,
}

impl ResidentImage {
    /// Size, pixel type and metadata.
    pub fn info(&self) -> &Info {
        &self.0.info
    }

    #[cfg(feature = "dataset")]
    pub(crate) fn head(&self) -> &Arc<Head> {
        &self.0.head
    }

    pub(crate) fn select<T>(
        &self,
        view: &View<T>,
        layout: &Layout,
    ) -> Result<Selection<&ImageUpload>> {
        let Resident { head, parts, .. } = &*self.0;
        // All of the file passed the limits when it was uploaded.
        layout
            .select(view, head, &Limits::NONE)?
            .map(|&part, _| Ok(&parts[head.number_of(part) as usize]))
    }
}

impl fmt::Debug for ResidentImage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("ResidentImage")
            .field("width", &self.info().width)
            .field("height", &self.info().height)
            .field("pixel_type", &self.info().pixel_type)
            .field("mode", &self.info().mode)
            .finish_non_exhaustive()
    }
}

/// Verifies files, each given as its head and all its parts, and uploads them to buffers of their own.
pub(crate) fn upload_resident(
    context: &DeviceContext,
    batch: &[Result<(Arc<Head>, Vec<CodedImage>)>],
) -> Result<Vec<Result<ResidentImage>>> {
    let parts: Vec<_> = batch.iter().flatten().flat_map(|(_, parts)| parts).collect();
    let requests = parts
        .into_par_iter()
        .map(|coded| UploadRequest::new(&context.limits, coded, coded.header.window()));
    let take = |bytes| StagingBuffer::resident(&context.device, bytes);
    let mut uploaded = upload(context, &requests.collect::<Vec<_>>(), take)?.items.into_iter();
    let regroup = |file| {
        let (head, parts): &(Arc<Head>, Vec<_>) = borrowed(file)?;
        // All of the file's parts are taken, even if one has failed, so that the next file gets its own.
        let own: Vec<_> = uploaded.by_ref().take(parts.len()).collect();
        let parts = own.into_iter().collect::<Result<_>>()?;
        Ok(ResidentImage(Arc::new(Resident { head: head.clone(), info: head.info(), parts })))
    };
    Ok(batch.iter().map(regroup).collect())
}
