//! Converts the arguments of `l3codec.Loader` to the library's options.

use crate::limits::{Limits, limits_of};
use l3_codec::dataset::{
    Fit, ImageField, Interpolation, LoaderOptions, Placement, Resize, SampleInfo,
};
use l3_codec::{Channels, Element, Layout};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

#[derive(FromPyObject)]
enum ChannelChoice {
    Stored(u16),
    Named(String),
}

#[derive(FromPyObject)]
enum PageChoice {
    One(u32),
    Named(String),
    Listed(Vec<u32>),
}

/// The attributes of an `l3codec.Field`.
#[derive(FromPyObject)]
pub struct Field {
    channels: ChannelChoice,
    dtype: String,
    mean: Option<Vec<f32>>,
    std: Option<Vec<f32>>,
    pad: Vec<f32>,
    order: String,
    bands: Option<Vec<u32>>,
    pages: Option<PageChoice>,
    interpolation: Option<String>,
    downscale: u32,
}

pub fn choose<T: Copy>(what: &str, name: &str, choices: &[(&str, T)]) -> PyResult<T> {
    let found = choices.iter().find(|(known, _)| *known == name).map(|&(_, choice)| choice);
    let names = || choices.iter().map(|(known, _)| known).collect::<Vec<_>>();
    found.ok_or_else(|| {
        PyValueError::new_err(format!("{what} is one of {:?}, not {name:?}", names()))
    })
}

/// Finds the element that NumPy gives this name.
pub fn element_named(name: &str) -> PyResult<Element> {
    let names = Element::ALL.map(|element| element.to_string());
    let choices: Vec<_> = names.iter().map(String::as_str).zip(Element::ALL).collect();
    choose("dtype", name, &choices)
}

impl Field {
    fn layout(&self, (height, width): (u32, u32)) -> PyResult<Layout> {
        let channels = match &self.channels {
            ChannelChoice::Stored(count) => Channels::Bands(*count),
            ChannelChoice::Named(name) => choose(
                "channels",
                name,
                &[("gray", Channels::Gray), ("rgb", Channels::Rgb), ("rgba", Channels::Rgba)],
            )?,
        };
        let mut layout = Layout::new(width, height, channels, element_named(&self.dtype)?)
            .planar(choose("order", &self.order, &[("chw", true), ("hwc", false)])?)
            .pad(&self.pad);
        if let Some(bands) = &self.bands {
            layout = layout.bands(bands);
        }
        Ok(match (self.mean.as_deref(), self.std.as_deref()) {
            (None, None) => layout,
            (mean, deviation) => {
                layout.normalize(mean.unwrap_or(&[0.0]), deviation.unwrap_or(&[1.0]))
            }
        })
    }

    /// `crop` is a height and a width before the downscale.
    fn to_native(&self, crop: (u32, u32)) -> PyResult<ImageField> {
        let shrunk = |side: u32| side.checked_div(self.downscale).unwrap_or(side);
        let mut field = ImageField::new(self.layout((shrunk(crop.0), shrunk(crop.1)))?)
            .downscale(self.downscale);
        if let Some(name) = &self.interpolation {
            let choices = [
                ("bilinear", Interpolation::Bilinear),
                ("nearest", Interpolation::Nearest),
                ("nearest-exact", Interpolation::Nearest),
            ];
            field = field.interpolation(choose("interpolation", name, &choices)?);
        }
        Ok(match &self.pages {
            None => field,
            Some(PageChoice::One(page)) => field.pages(&[*page]),
            Some(PageChoice::Listed(pages)) => field.pages(pages),
            Some(PageChoice::Named(name)) => {
                choose("pages", name, &[("all", ())]).map(|()| field.all_pages())?
            }
        })
    }

    /// Gives the shape of this field's tensor in a batch of this many samples, which have this many pages each.
    pub fn shape(&self, samples: usize, pages: u32, layout: &Layout) -> Vec<i64> {
        let (width, height) = layout.size();
        let mut shape = vec![samples as i64, height.into(), width.into()];
        if layout.channels() != Channels::Bands(1) {
            shape.insert(if self.order == "hwc" { 3 } else { 1 }, layout.channels().bands().into());
        }
        if matches!(self.pages, Some(PageChoice::Named(_) | PageChoice::Listed(_))) {
            shape.insert(1, pages.into());
        }
        shape
    }
}

#[derive(FromPyObject)]
enum ResizeChoice {
    ShorterSide(u32),
    HeightAndWidth((u32, u32)),
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    batch_size: usize,
    pub images: Vec<(String, Field)>,
    bytes: Vec<String>,
    crop: Option<(u32, u32)>,
    random_crop: bool,
    same_size: bool,
    resize: Option<ResizeChoice>,
    scale: Option<[f64; 2]>,
    resized_crop: Option<[[f64; 2]; 2]>,
    /// It takes the members of a `SampleInfo`, and gives a region and its flip.
    placement: Option<Py<PyAny>>,
    flip: bool,
    vflip: bool,
    rot90: bool,
    equal_shares: bool,
    shuffle: bool,
    seed: u64,
    rank: usize,
    world_size: usize,
    drop_last: bool,
    skip_bad: bool,
    resident: bool,
    prefetch: usize,
    threads: usize,
    limits: Option<Limits>,
}

impl Settings {
    pub fn options(&self, python: Python) -> PyResult<LoaderOptions> {
        let mut options = LoaderOptions::new(self.batch_size);
        for (name, field) in &self.images {
            options = options.image_field(name, field.to_native(self.crop.unwrap_or((1, 1)))?);
        }
        for name in &self.bytes {
            options = options.bytes(name);
        }
        options = match self.resize {
            None => options,
            Some(ResizeChoice::ShorterSide(side)) => options.resize(Resize::ShorterSide(side)),
            Some(ResizeChoice::HeightAndWidth((height, width))) => {
                options.resize(Resize::Exact(width, height))
            }
        };
        if let Some([least, most]) = self.scale {
            options = options.scale(least, most);
        }
        if let Some([area, ratio]) = self.resized_crop {
            options = options.resized_crop(area, ratio);
        }
        if let Some(function) = &self.placement {
            let function = function.clone_ref(python);
            options = options.placement(move |sample| {
                Ok(Python::try_attach(|python| place(function.bind(python), sample))
                    .ok_or("Python is shutting down")??)
            });
        }
        let fit = match self.crop {
            Some(_) if self.random_crop => Fit::RandomCrop,
            Some(_) => Fit::CenterCrop,
            None => Fit::Largest,
        };
        Ok(options
            .fit(fit)
            .same_size(self.same_size)
            .flip(self.flip)
            .vflip(self.vflip)
            .rot90(self.rot90)
            .equal_shares(self.equal_shares)
            .shuffle(self.shuffle)
            .seed(self.seed)
            .rank(self.rank, self.world_size)
            .drop_last(self.drop_last)
            .skip_bad(self.skip_bad)
            .resident(self.resident)
            .prefetch(self.prefetch)
            .limits(limits_of(self.limits))
            .threads(self.threads))
    }
}

fn place(function: &Bound<PyAny>, sample: &SampleInfo) -> PyResult<Placement> {
    let SampleInfo { sample, key, width, height, epoch, seed, .. } = *sample;
    let (x, y, width, height, flip) =
        function.call1((sample, key, width, height, epoch, seed))?.extract()?;
    let mut placement = Placement::new(x, y, width, height);
    placement.flip = flip;
    Ok(placement)
}
