//! Reads a whole dataset's images, for an engine that keeps them on the GPU.

use super::sample_reader::SampleReader;
use super::selection::Selection;
use crate::error::{ErrorKind, Result};
use rayon::ThreadPool;
use rayon::prelude::*;

/// Once this many coded bytes have been read, a field is uploaded. Larger uploads are faster to decode from,
/// because a batch takes a dispatch for each upload that it uses. But the host holds two copies of each.
const UPLOAD_BYTES: usize = 512 << 20;
/// Each thread reads this many samples before the bytes are counted again.
const SAMPLES_PER_THREAD: usize = 4;

/// The files of one field that have been read and not yet uploaded.
#[derive(Clone, Default)]
struct PendingField {
    files: Vec<Result<Vec<u8>>>,
    bytes: usize,
}

/// Reads every image and passes it to `upload`, which gives a result for each file. The result is indexed by
/// image field and then by sample. An image that failed keeps its error, for the batches that need it.
pub(crate) fn upload_all<R>(
    selection: &Selection,
    pool: &ThreadPool,
    upload: impl Fn(&[&[u8]]) -> Result<Vec<Result<R>>>,
) -> Result<Vec<Vec<Result<R>>>> {
    let (samples, fields) = (selection.dataset.len(), selection.options.images.len());
    let mut resident: Vec<_> = (0..fields).map(|_| Vec::new()).collect();
    let mut flush = |image: usize, pending: PendingField| {
        let files: Vec<_> =
            pending.files.iter().map(|file| file.as_deref().unwrap_or_default()).collect();
        let uploaded = upload(&files)?;
        for (file, uploaded) in pending.files.into_iter().zip(uploaded) {
            match file.and(uploaded) {
                Err(error) if error.kind() == ErrorKind::Gpu => {
                    return Err(error.within("the dataset cannot stay on the GPU"));
                }
                result => resident[image].push(result),
            }
        }
        Ok(())
    };
    let read = |mut reader: SampleReader| {
        let read_image = |image| {
            let mut file = Vec::new();
            selection.open_image(&mut reader, image, &mut file, false).map(|_| file)
        };
        (0..fields).map(read_image).collect::<Vec<_>>()
    };

    let mut pending = vec![PendingField::default(); fields];
    let names: Vec<_> = selection.options.images.iter().map(|(name, _)| (&**name, false)).collect();
    let fetch_pool = selection.fetch_pool()?;
    let readers = fetch_pool.as_ref().unwrap_or(pool);
    let step = SAMPLES_PER_THREAD * readers.current_num_threads();
    for first in (0..samples).step_by(step) {
        let open = || selection.readers(first..samples.min(first + step), &names);
        let group: Vec<_> =
            readers.install(|| open().map(|group| group.into_par_iter().map(read).collect()))?;
        for files in group {
            for (field, file) in pending.iter_mut().zip(files) {
                field.bytes += file.as_ref().map_or(0, Vec::len);
                field.files.push(file);
            }
        }
        while pending.iter().map(|field| field.bytes).sum::<usize>() >= UPLOAD_BYTES {
            let largest =
                (0..fields).max_by_key(|&image| pending[image].bytes).expect("a field has bytes");
            flush(largest, std::mem::take(&mut pending[largest]))?;
        }
    }
    for (image, field) in pending.into_iter().enumerate() {
        if !field.files.is_empty() {
            flush(image, field)?;
        }
    }
    Ok(resident)
}
