//! Encoding and decoding single images.

use crate::bytes::{Bytes, copy_of};
use crate::limits::{Limits, cpu_decoder};
use crate::tensor::Tensor;
use crate::threads::on_pool;
use l3_codec::{Element, EncodeOptions, Image, Mode, PixelType, memory};
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

pub fn encode_options(mode: &str) -> PyResult<EncodeOptions> {
    let Some(&mode) = Mode::IN_CONTAINER.iter().find(|known| known.to_string() == mode) else {
        let mut names: Vec<_> = Mode::IN_CONTAINER.iter().map(|mode| format!("'{mode}'")).collect();
        names.sort();
        return Err(PyValueError::new_err(format!(
            "the mode is {}, not {mode:?}",
            names.join(" or ")
        )));
    };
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
    let pixels = copy_of(python, &pixels)?;
    let options = encode_options(mode)?;
    let (height, width, channels) = shape;
    on_pool(python, || {
        let image = Image::new(width, height, PixelType::new(channels, depth)?, pixels)?;
        l3_codec::encode(&image, &options).map(Bytes)
    })
}

/// Converts an image to a tensor. With `colors`, palettes, colour keys and depths below 8 are expanded.
pub fn tensor_of(mut image: Image, colors: bool) -> l3_codec::Result<Tensor> {
    let metadata = image.metadata();
    let is_shown_as_stored = metadata.palette.is_none()
        && metadata.transparent_color.is_none()
        && image.pixel_type().depth() >= 8;
    if colors && !is_shown_as_stored {
        // The conversion aborts if memory runs out. Its output has up to four times the bytes, and is copied once.
        memory::check_available(image.pixels().len().saturating_mul(8))?;
        image = image::DynamicImage::from(image).try_into()?;
    }
    let pixel = image.pixel_type();
    let mut shape = vec![image.height().into(), image.width().into()];
    if pixel.channels() > 1 {
        shape.push(pixel.channels().into());
    }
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
