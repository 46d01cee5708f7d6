//! Encoding and decoding single images.

use crate::bytes::{Bytes, Data, copy_of};
use crate::limits::{Limits, limits_of};
use crate::metadata::Metadata;
use crate::settings::{choose, element_named};
use crate::tensor::Tensor;
use crate::threads::{interruptibly, on_pool};
use l3_codec::{
    Backend, Channels, Decoder, Downsampling, Element, EncodeOptions, Error, Layout, Mode, Raster,
    RasterSpec, Reader, RowSource, View, memory,
};
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::fs::File;

pub fn encode_options(mode: &str, effort: Option<u8>) -> PyResult<EncodeOptions> {
    let Some(&mode) = Mode::IN_CONTAINER.iter().find(|known| known.to_string() == mode) else {
        let mut names: Vec<_> = Mode::IN_CONTAINER.iter().map(|mode| format!("'{mode}'")).collect();
        names.sort();
        return Err(PyValueError::new_err(format!(
            "the mode is {}, not {mode:?}",
            names.join(" or ")
        )));
    };
    let options = EncodeOptions::default().mode(mode);
    Ok(match effort {
        Some(effort) => options.effort(effort),
        None => options,
    })
}

/// `head` has the bits in a sample, if they are fewer than its type has, and the metadata.
#[pyfunction]
#[pyo3(signature = (samples, shape, dtype, mode, overviews, effort, head=None))]
#[expect(clippy::too_many_arguments, reason = "they are those of `l3codec.encode`")]
pub fn encode(
    python: Python,
    samples: PyBuffer<u8>,
    shape: [u32; 4],
    dtype: &str,
    mode: &str,
    overviews: Option<&str>,
    effort: Option<u8>,
    head: Option<(Option<u8>, Metadata)>,
) -> PyResult<Bytes> {
    let [pages, height, width, bands] = shape;
    let mut spec = RasterSpec::new(width, height, bands, element_named(dtype)?);
    spec.pages = pages;
    if let Some((depth, mut metadata)) = head {
        spec.depth = depth.unwrap_or(spec.depth);
        metadata.swap(&mut spec.metadata);
    }
    let mut options = encode_options(mode, effort)?;
    if let Some(name) = overviews {
        let choices = [("mean", Downsampling::Mean), ("nearest", Downsampling::Nearest)];
        options = options.overviews(choose("overviews", name, &choices)?);
    }
    let samples = copy_of(python, &samples)?;
    let encode = |options: EncodeOptions| {
        let is_image = spec.pixel_type().is_some() && pages == 1;
        let raster = Raster::new(spec, samples)?;
        // An image is coded where it lies, and a raster is copied a strip at a time.
        let file = if is_image {
            l3_codec::encode(&raster.into_image()?, &options)
        } else {
            l3_codec::encode_raster(&mut raster.rows(), &options)
        };
        file.map(Bytes)
    };
    if mode == "learned" {
        interruptibly(python, |listener| encode(options.progress(listener)))
    } else {
        on_pool(python, || encode(options))
    }
}

/// Converts a raster's full size to a tensor. With `colors`, palettes, colour keys and depths below 8 are expanded.
pub fn tensor_of(raster: Raster, colors: bool) -> l3_codec::Result<Tensor> {
    let mut spec = raster.spec().clone();
    let mut samples = raster.into_samples();
    spec.overviews.clear();
    samples.truncate(spec.decoded_bytes() as usize);

    let metadata = &spec.metadata;
    if colors {
        metadata.check_colors()?;
    }
    let is_shown_as_stored =
        metadata.palette.is_none() && metadata.transparent_color.is_none() && spec.depth >= 8;
    if colors && !is_shown_as_stored {
        // The conversion aborts if memory runs out. Its output has up to four times the bytes, and is copied once.
        memory::check_available(samples.len().saturating_mul(8))?;
        // The pages are expanded as one tall image.
        let mut tall = spec.clone();
        (tall.height, tall.pages) = (spec.height.saturating_mul(spec.pages), 1);
        let shown = image::DynamicImage::from(Raster::new(tall, samples)?.into_image()?);
        let shown = l3_codec::Image::try_from(shown)?;
        spec.bands = shown.pixel_type().channels().into();
        samples = shown.into_pixels();
    }
    if spec.element == Element::BF16 {
        // NumPy lacks bfloat16, which is the high half of a float32.
        let mut wide = memory::zeroed_bytes(2 * samples.len())?;
        for (wide, half) in wide.chunks_mut(4).zip(samples.chunks(2)) {
            wide[2..].copy_from_slice(half);
        }
        (spec.element, samples) = (Element::F32, wide);
    }
    Tensor::on_host(samples, shape_of(&spec), spec.element)
}

fn shape_of(spec: &RasterSpec) -> Vec<i64> {
    let shape = [spec.pages, spec.height, spec.width, spec.bands].map(i64::from);
    match (spec.pages, spec.bands) {
        (1, 1) => shape[1..3].into(),
        (1, _) => shape[1..].into(),
        _ => shape.into(),
    }
}

fn open<'a>(file: &'a Data, limits: &l3_codec::Limits) -> l3_codec::Result<Reader<'a>> {
    match file {
        Data::Bytes(bytes) => Reader::open_within(&bytes[..], limits),
        Data::Path(path) => Reader::open_within(File::open(path).map_err(Error::from_io)?, limits),
    }
}

/// The arguments of `l3codec.decode` that say what to take from a file.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Part {
    crop: Option<(i32, i32, u32, u32)>,
    page: Option<u32>,
    level: u32,
    bands: Option<Vec<u32>>,
}

impl Part {
    fn view<T>(&self, source: T, page: Option<u32>) -> View<T> {
        let mut view = View::new(source).level(self.level);
        if let Some((x, y, width, height)) = self.crop {
            view = view.crop(x, y, width, height);
        }
        if let Some(page) = page {
            view = view.page(page);
        }
        view
    }

    fn decode(&self, decoder: &Decoder, reader: &Reader) -> l3_codec::Result<Raster> {
        let view = self.view(reader, self.page);
        let Some(bands) = &self.bands else { return decoder.decode_raster(view) };
        let all = decoder.rows(view)?.spec().clone();
        let count = bands.len().try_into().unwrap_or(0);
        let layout = Layout::new(all.width, all.height, Channels::Bands(count), all.element);
        let layout = layout.bands(bands);
        let views: Vec<_> =
            (0..all.pages).map(|page| self.view(reader, self.page.or(Some(page)))).collect();
        let bytes = layout.bytes_for(views.len())?;
        let mut samples = memory::zeroed_bytes(bytes.try_into().unwrap_or(usize::MAX))?;
        for result in decoder.decode_batch_into(&views, &layout, &mut samples)? {
            result?;
        }
        let mut spec = RasterSpec::new(all.width, all.height, count.into(), all.element);
        spec.pages = all.pages;
        Raster::new(spec, samples)
    }
}

#[pyfunction]
pub fn decode(
    python: Python,
    file: Data,
    part: Part,
    colors: bool,
    limits: Option<Limits>,
) -> PyResult<Tensor> {
    on_pool(python, || {
        let decoder = Decoder::new(Backend::Cpu)?.with_limits(limits_of(limits));
        let raster = match (&file, &part) {
            // This spares a whole image in memory from being copied before and after it is decoded.
            (Data::Bytes(bytes), Part { crop: None, page: None, level: 0, bands: None })
                if l3_codec::info(bytes).is_ok_and(|info| info.version < 2) =>
            {
                decoder.decode(bytes)?.into()
            }
            _ => part.decode(&decoder, &open(&file, &limits_of(limits))?)?,
        };
        tensor_of(raster, colors)
    })
}

/// The keyword arguments of an `l3codec.Info`.
#[derive(IntoPyObject)]
pub struct Info {
    width: u32,
    height: u32,
    bands: u32,
    pages: u32,
    dtype: String,
    depth: u8,
    overviews: Vec<(u32, u32)>,
    mode: String,
    version: u8,
    coded_bytes: u64,
    band_names: Option<Vec<String>>,
}

impl From<&l3_codec::Info> for Info {
    fn from(info: &l3_codec::Info) -> Self {
        let l3_codec::Info { width, height, bands, pages, version, coded_bytes, .. } = *info;
        let (dtype, depth, mode) =
            (info.element.to_string(), info.spec().depth, info.mode.to_string());
        let (band_names, overviews) =
            (l3_codec::convert::band_names(&info.metadata), info.overviews.clone());
        Self {
            width,
            height,
            bands,
            pages,
            dtype,
            depth,
            overviews,
            mode,
            version,
            coded_bytes,
            band_names,
        }
    }
}

#[pyfunction]
pub fn info(python: Python, file: Data, limits: Option<Limits>) -> PyResult<Info> {
    on_pool(python, || Ok(Info::from(&open(&file, &limits_of(limits))?.info())))
}
