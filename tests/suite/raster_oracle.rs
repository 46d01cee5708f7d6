//! Generated rasters, and what a layout should hold of them, worked out one number at a time.

use crate::oracle::UNTOUCHED;
use crate::support::*;
use fastrand::Rng;
use half::{bf16, f16};
use l3_codec::testing::cpu_levels;
use l3_codec::{Channels, Element, EncodeOptions, Layout, Raster, RasterSpec, View};

fn bits_in(element: Element) -> u32 {
    8 * element.bytes() as u32
}

/// Gives the bits of the number of this type that is nearest to a value.
fn bits_of(element: Element, value: f32) -> u64 {
    match element {
        Element::F16 => f16::from_f32(value).to_bits().into(),
        Element::BF16 => bf16::from_f32(value).to_bits().into(),
        Element::F32 => value.to_bits().into(),
        Element::F64 => f64::from(value).to_bits(),
        _ => value as i64 as u64,
    }
}

fn integer_of(element: Element, bits: u64) -> i128 {
    let is_negative = element.is_signed_integer() && bits >> (bits_in(element) - 1) == 1;
    i128::from(bits) - if is_negative { 1 << bits_in(element) } else { 0 }
}

/// Makes samples that are smooth, or noise, or that lie beside the values where a type's behaviour changes.
pub fn random_raster(random: &mut Rng, spec: RasterSpec) -> Raster {
    let (element, kind, bands) = (spec.element, random.u32(..4), spec.bands as usize);
    let top = 1_u64 << (bits_in(element) - 1);
    let edges = [0, top, top - 1, u64::MAX, bits_of(element, f32::INFINITY), bits_of(element, 1.0)];
    let mut samples = Vec::new();
    for number in 0..spec.decoded_bytes() as usize / element.bytes() {
        let (x, band) = (number / bands % spec.width as usize, number % bands);
        let bits = match kind {
            0 => random.u64(..),
            1 => edges[random.usize(..edges.len())].wrapping_add_signed(random.i64(-2..3)),
            2 => bits_of(element, random.f32() * 2_f32.powi(random.i32(-30..40))),
            _ => bits_of(element, x as f32 / 3.0 - 20.0 + band as f32 + random.f32()),
        };
        samples.extend(&bits.to_le_bytes()[..element.bytes()]);
    }
    Raster::new(spec, samples).unwrap()
}

/// Encodes with so little room that even a small raster has several strips.
pub fn in_strips(raster: &Raster, options: &EncodeOptions) -> Vec<u8> {
    cpu_levels()[0].encode_in_strips(&mut raster.rows(), options, 1).unwrap()
}

/// Gives the samples of one page of one level.
pub fn page_of(raster: &Raster, level: u32, page: u32) -> &[u8] {
    let spec = raster.spec();
    let page_bytes = |(width, height)| (width * height) as usize * spec.bytes_per_pixel();
    let before: usize = spec.levels().take(level as usize).map(page_bytes).sum();
    let bytes = page_bytes(spec.levels().nth(level as usize).unwrap());
    &raster.samples()[before * spec.pages as usize + page as usize * bytes..][..bytes]
}

#[derive(Clone, Copy, Debug)]
pub struct Cut {
    pub level: u32,
    pub page: u32,
    pub corner: [i32; 2],
    pub size: [u32; 2],
    pub flip: bool,
}

impl Cut {
    pub fn view<T>(&self, source: T) -> View<T> {
        let ([x, y], [width, height]) = (self.corner, self.size);
        View::new(source)
            .level(self.level)
            .page(self.page)
            .crop(x, y, width, height)
            .flip(self.flip)
    }
}

/// Several views of one raster, in a layout.
#[derive(Debug)]
pub struct Batch {
    pub raster: Raster,
    pub cuts: Vec<Cut>,
    pub size: [u32; 2],
    pub bands: Vec<u32>,
    pub channels: Channels,
    pub element: Element,
    pub planar: bool,
    pub normalizes: bool,
    /// Each row is followed by this many spare bytes.
    pub gap: usize,
}

impl Batch {
    /// Makes a raster of one type, its file, and a batch of any type that can hold it.
    pub fn random(random: &mut Rng, from: Element) -> (Self, Vec<u8>) {
        let (width, height) = (random_side(random).min(150), random.u32(1..100));
        let mut spec = RasterSpec::new(width, height, random.u32(1..9), from);
        spec.pages = random.u32(1..3);
        spec.overviews.extend(random.bool().then_some((width.div_ceil(3), height.div_ceil(2))));
        let holds_all = |to: &Element| match (from.is_float(), to.is_float()) {
            (_, true) => true,
            (true, false) => false,
            _ if from.is_signed_integer() => to.is_signed_integer() && to.bytes() >= from.bytes(),
            _ => to.bytes() >= from.bytes() + usize::from(to.is_signed_integer()),
        };
        let others: Vec<_> = Element::ALL.into_iter().filter(holds_all).collect();
        let element = if random.u32(..3) == 0 { from } else { random.choice(others).unwrap() };
        let bands: Vec<_> = if random.bool() {
            (0..spec.bands).collect()
        } else {
            (0..random.u32(1..6)).map(|_| random.u32(..spec.bands)).collect()
        };
        let channels = match random.u32(..4) {
            0 if element.is_float() && bands.len() <= 4 => Channels::Rgba,
            _ => Channels::Bands(bands.len() as u16),
        };
        let size = [random_side(random).min(200), random.u32(1..80)];
        let cut = |_| Cut {
            level: random.u32(..=spec.overviews.len() as u32),
            page: random.u32(..spec.pages),
            corner: [width, height].map(|side| random.i32(-9..side as i32 / 2 + 1)),
            size: size.map(|side| side - random.u32(..side.min(4))),
            flip: random.bool(),
        };
        let cuts = (0..3).map(cut).collect();
        let raster = random_raster(random, spec);
        let file = in_strips(&raster, &random_options(random));
        let (planar, gap) = (random.bool(), random.usize(..6));
        let normalizes = element.is_float() && random.bool();
        (Self { raster, cuts, size, bands, channels, element, planar, normalizes, gap }, file)
    }

    pub fn views<T: Copy>(&self, source: T) -> Vec<View<T>> {
        self.cuts.iter().map(|cut| cut.view(source)).collect()
    }

    fn per_channel(&self, number: impl Fn(f32) -> f32) -> Vec<f32> {
        (0..self.channels.bands()).map(|channel| number(channel.into())).collect()
    }

    fn row_bytes(&self) -> usize {
        let numbers = if self.planar { 1 } else { self.channels.bands().into() };
        self.size[0] as usize * numbers * self.element.bytes() + self.gap
    }

    pub fn layout(&self) -> Layout {
        let layout = Layout::new(self.size[0], self.size[1], self.channels, self.element)
            .bands(&self.bands)
            .planar(self.planar)
            .pad(&self.per_channel(|channel| channel + 1.0))
            .row_stride(self.row_bytes() as u64);
        if !self.normalizes {
            return layout;
        }
        layout.normalize(&self.per_channel(|at| 0.3 * at), &self.per_channel(|at| 0.7 + at))
    }

    /// Gives the slots, with [`UNTOUCHED`] in the gaps.
    pub fn expected(&self) -> Vec<u8> {
        let channels = usize::from(self.channels.bands());
        let (planes, in_pixel) = if self.planar { (channels, 1) } else { (1, channels) };
        let mut output = Vec::new();
        for (cut, plane) in self.cuts.iter().flat_map(|cut| (0..planes).map(move |at| (cut, at))) {
            for y in 0..self.size[1] {
                for x in 0..self.size[0] {
                    for channel in plane..plane + in_pixel {
                        let pad = bits_of(self.element, channel as f32 + 1.0);
                        let bits = self.number(cut, x, y, channel).unwrap_or(pad);
                        output.extend(&bits.to_le_bytes()[..self.element.bytes()]);
                    }
                }
                output.extend([UNTOUCHED].repeat(self.gap));
            }
        }
        output
    }

    /// Gives the bits of an output's number, or nothing where the slot is padded.
    fn number(&self, cut: &Cut, x: u32, y: u32, channel: usize) -> Option<u64> {
        let (spec, to) = (self.raster.spec(), self.element);
        let (from, (width, height)) = (spec.element, spec.levels().nth(cut.level as usize)?);
        (x < cut.size[0] && y < cut.size[1]).then_some(())?;
        let x =
            (if cut.flip { cut.size[0] - 1 - x } else { x }).checked_add_signed(cut.corner[0])?;
        let y = y.checked_add_signed(cut.corner[1])?;
        (x < width && y < height).then_some(())?;

        let normalized = |value: f32| {
            let at = channel as f32;
            if self.normalizes { (value - 0.3 * at) / (0.7 + at) } else { value }
        };
        let is_color = self.channels == Channels::Rgba;
        let band = match (is_color, self.bands.len(), channel) {
            (true, 1 | 3, 3) => return Some(bits_of(to, normalized(1.0))),
            (true, 2, 3) => self.bands[1],
            (true, 1 | 2, _) => self.bands[0],
            _ => self.bands[channel],
        };
        let at = ((y * width + x) * spec.bands + band) as usize * from.bytes();
        let bytes = &page_of(&self.raster, cut.level, cut.page)[at..][..from.bytes()];
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let white = match from {
            Element::U8 if is_color => 255.0,
            Element::U16 if is_color => 65535.0,
            _ => 1.0,
        };
        let is_plain = white == 1.0 && !self.normalizes;
        let value = match from {
            _ if from == to && is_plain => return Some(bits),
            Element::F16 => f16::from_bits(bits as u16).to_f32(),
            Element::BF16 => bf16::from_bits(bits as u16).to_f32(),
            Element::F32 => f32::from_bits(bits as u32),
            Element::F64 => f64::from_bits(bits) as f32,
            _ if !to.is_float() => return Some(integer_of(from, bits) as u64),
            _ if to == Element::F64 && is_plain => {
                return Some((integer_of(from, bits) as f64).to_bits());
            }
            _ => integer_of(from, bits) as f32,
        };
        let value = normalized(value / white);
        Some(bits_of(to, if value.is_nan() { f32::from_bits(0x7fc0_0000) } else { value }))
    }
}
