//! Single images.

use crate::bytes::{Bytes, copy_of};
use crate::limits::{Limits, cpu_decoder};
use crate::raised;
use crate::tensor::Tensor;
use l3_codec::{Element, EncodeOptions, Image, Mode, PixelType, memory};
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

/// The process that imported the module.
pub static FIRST_PROCESS: LazyLock<u32> = LazyLock::new(std::process::id);

/// Runs `work` without the GIL, on a pool of this process: threads do not survive a fork. A forked
/// process is one of many workers, so its pool has one thread.
pub fn on_pool<T: Send>(
    python: Python,
    work: impl FnOnce() -> l3_codec::Result<T> + Send,
) -> PyResult<T> {
    // Locked only under the GIL, so never during a fork.
    static POOL: Mutex<Option<(u32, Arc<ThreadPool>)>> = Mutex::new(None);
    let (mut kept, process) =
        (POOL.lock().unwrap_or_else(PoisonError::into_inner), std::process::id());
    let pool = match &*kept {
        Some((owner, pool)) if *owner == process => pool.clone(),
        _ => {
            let pool = ThreadPoolBuilder::new()
                .num_threads(usize::from(process != *FIRST_PROCESS))
                .build();
            let pool = Arc::new(pool.map_err(|error| PyOSError::new_err(error.to_string()))?);
            std::mem::forget(kept.replace((process, pool.clone())));
            pool
        }
    };
    drop(kept);
    python.detach(|| pool.install(work)).map_err(raised)
}

pub fn encode_options(mode: &str) -> PyResult<EncodeOptions> {
    let known = [Mode::Dense, Mode::Paeth].into_iter().find(|known| known.to_string() == mode);
    let mode = known.ok_or_else(|| {
        PyValueError::new_err(format!("the mode is 'dense' or 'paeth', not {mode:?}"))
    })?;
    Ok(EncodeOptions::default().mode(mode))
}

#[pyfunction]
pub fn encode(
    python: Python,
    pixels: PyBuffer<u8>,
    shape: (u32, u32, u8),
    depth: u8,
    mode: &str,
) -> PyResult<Bytes> {
    let (pixels, options) = (copy_of(python, &pixels)?, encode_options(mode)?);
    let (height, width, channels) = shape;
    on_pool(python, || {
        let image = Image::new(width, height, PixelType::new(channels, depth)?, pixels)?;
        l3_codec::encode(&image, &options).map(Bytes)
    })
}

pub fn tensor_of(mut image: Image, colors: bool) -> l3_codec::Result<Tensor> {
    let metadata = image.metadata();
    let is_shown_as_stored = metadata.palette.is_none()
        && metadata.transparent_color.is_none()
        && image.pixel_type().depth() >= 8;
    if colors && !is_shown_as_stored {
        // The conversion cannot fail. Its output has up to four times the bytes, and is copied once.
        memory::check_available(image.pixels().len().saturating_mul(8))?;
        image = image::DynamicImage::from(image).try_into()?;
    }
    let pixel = image.pixel_type();
    let mut shape = vec![image.height().into(), image.width().into()];
    shape.extend(Some(i64::from(pixel.channels())).filter(|&channels| channels > 1));
    let element = if pixel.depth() == 16 { Element::U16 } else { Element::U8 };
    Tensor::on_host(image.into_pixels(), shape, element)
}

#[pyfunction]
pub fn decode(
    python: Python,
    file: PyBackedBytes,
    crop: Option<[u32; 4]>,
    colors: bool,
    limits: Option<Limits>,
) -> PyResult<Tensor> {
    on_pool(python, || {
        let decoder = cpu_decoder(limits)?;
        let image = match crop {
            Some([x, y, width, height]) => decoder.decode_crop(&file, x, y, width, height)?,
            None => decoder.decode(&file)?,
        };
        tensor_of(image, colors)
    })
}
