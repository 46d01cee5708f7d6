//! What a layout should hold, worked out one number at a time from its documentation.

use crate::support::*;
use fastrand::Rng;
use l3_codec::{Channels, Element, Image, Layout, Metadata, PixelType, View};

/// What output starts as, so that a stray write shows.
pub const UNTOUCHED: u8 = 0xa5;

const MEANS: [f32; 4] = [0.485, 0.456, 0.406, -3.0];
const DEVIATIONS: [f32; 4] = [0.229, 0.224, 0.225, 7.0];
const PADDING: [f32; 4] = [255.0, 1.0, 0.0, 77.0];

#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub width: u32,
    pub height: u32,
    pub channels: Channels,
    pub element: Element,
    pub planar: bool,
    pub normalizes: bool,
    /// Spare bytes after each row, plane and slot.
    pub gaps: [usize; 3],
}

#[derive(Debug)]
pub struct Case {
    pub image: Image,
    pub file: Vec<u8>,
    pub crop: Option<(i32, i32, u32, u32)>,
    pub flip: bool,
}

impl Case {
    pub fn whole(image: Image, options: &l3_codec::EncodeOptions) -> Self {
        Self { file: l3_codec::encode(&image, options).unwrap(), image, crop: None, flip: false }
    }

    pub fn view_of<T>(&self, source: T) -> View<T> {
        let view = View::new(source).flip(self.flip);
        match self.crop {
            Some((x, y, width, height)) => view.crop(x, y, width, height),
            None => view,
        }
    }
}

pub fn views(cases: &[Case]) -> Vec<View<&[u8]>> {
    cases.iter().map(|case| case.view_of(&case.file[..])).collect()
}

impl Spec {
    pub fn plain(width: u32, height: u32, channels: Channels, element: Element) -> Self {
        Self { width, height, channels, element, planar: false, normalizes: false, gaps: [0; 3] }
    }

    /// Any layout that can hold this type. Half of them are aligned to 16 bytes.
    pub fn random(random: &mut Rng, pixel: PixelType) -> Self {
        let is_gray = pixel.channels() < 3;
        let channels =
            [Channels::Stored(pixel.channels()), Channels::Rgb, Channels::Rgba, Channels::Gray];
        let elements = [Element::U8, Element::U16, Element::F16, Element::BF16, Element::F32];
        let element = random.usize(usize::from(pixel.depth() == 16)..5);
        let unit = [1, 16][random.usize(..2)];
        Self {
            width: random_side(random).next_multiple_of(unit),
            height: random.u32(1..90),
            channels: channels[random.usize(..3 + usize::from(is_gray))],
            element: elements[element],
            planar: random.bool(),
            normalizes: element >= 2 && random.bool(),
            gaps: [(); 3].map(|()| random.usize(..4) * unit as usize),
        }
    }

    /// Images of one type and mode, so that few shaders serve them, with every kind of crop.
    pub fn random_cases(&self, random: &mut Rng, pixel: PixelType, count: usize) -> Vec<Case> {
        let options = random_options(random);
        let may_have_palette =
            pixel.channels() == 1 && pixel.depth() <= 8 && self.channels != Channels::Gray;
        let unit = if self.width.is_multiple_of(16) && random.bool() { 16 } else { 1 };
        let case = |_| {
            let (width, height) = (random_side(random).next_multiple_of(unit), random.u32(1..150));
            let mut image = random_image(random, width, height, pixel);
            if may_have_palette && random.bool() {
                let entries = random.usize(1..=1 << pixel.depth());
                let mut metadata = Metadata::default();
                metadata.palette =
                    Some((0..entries).map(|_| [(); 3].map(|()| random.u8(..))).collect());
                metadata.palette_alpha =
                    Some((0..entries.div_ceil(2)).map(|_| random.u8(..)).collect());
                image = image.with_metadata(metadata).unwrap();
            }
            let x = random.i32(-20..width as i32 + 2) / unit as i32 * unit as i32;
            let y = random.i32(-20..height as i32 + 2);
            let crop = match random.u32(..3) {
                0 if width <= self.width && height <= self.height => None,
                1 => Some((
                    x,
                    y,
                    random.u32(1..=self.width).next_multiple_of(unit),
                    random.u32(1..=self.height),
                )),
                _ => Some((x / 2 / unit as i32 * unit as i32, y / 2, self.width, self.height)),
            };
            Case { crop, flip: random.bool(), ..Case::whole(image, &options) }
        };
        (0..count).map(case).collect()
    }

    fn count(&self) -> usize {
        self.channels.count().into()
    }

    /// The bytes from one channel, pixel, row and slot to the next.
    fn strides(&self) -> [usize; 4] {
        let (bytes, [row_gap, plane_gap, slot_gap]) = (self.element.bytes(), self.gaps);
        let pixel = if self.planar { bytes } else { bytes * self.count() };
        let row = pixel * self.width as usize + row_gap;
        let plane = row * self.height as usize + plane_gap;
        match self.planar {
            true => [plane, pixel, row, plane * self.count() + slot_gap],
            false => [bytes, pixel, row, plane + slot_gap],
        }
    }

    pub fn layout(&self) -> Layout {
        let [plane, _, row, slot] = self.strides().map(|stride| stride as u64);
        let mut layout = Layout::new(self.width, self.height, self.channels, self.element)
            .planar(self.planar)
            .pad(&PADDING[..self.count()]);
        if self.gaps != [0; 3] {
            layout = layout.row_stride(row).plane_stride(plane).image_stride(slot);
        }
        match self.normalizes {
            true => layout.normalize(&MEANS[..self.count()], &DEVIATIONS[..self.count()]),
            false => layout,
        }
    }

    /// The slots, with [`UNTOUCHED`] in the gaps.
    pub fn expected(&self, cases: &[Case]) -> Vec<u8> {
        let [to_channel, to_pixel, to_row, to_slot] = self.strides();
        let mut output = vec![UNTOUCHED; to_slot * cases.len()];
        for (slot, case) in cases.iter().enumerate() {
            for (x, y) in (0..self.height).flat_map(|y| (0..self.width).map(move |x| (x, y))) {
                for channel in 0..self.count() {
                    let value = self.value(case, x, y, channel).unwrap_or(PADDING[channel]);
                    let bits = match self.element {
                        Element::F16 => half::f16::from_f32(value).to_bits().into(),
                        Element::BF16 => half::bf16::from_f32(value).to_bits().into(),
                        Element::F32 => value.to_bits(),
                        _ => value as u32,
                    };
                    let at = slot * to_slot + y as usize * to_row + x as usize * to_pixel;
                    let bytes = self.element.bytes();
                    output[at + channel * to_channel..][..bytes]
                        .copy_from_slice(&bits.to_le_bytes()[..bytes]);
                }
            }
        }
        output
    }

    /// Nothing where the slot is padded.
    fn value(&self, case: &Case, x: u32, y: u32, channel: usize) -> Option<f32> {
        let image = &case.image;
        let (left, top, width, height) = case.crop.unwrap_or((0, 0, image.width(), image.height()));
        (x < width && y < height).then_some(())?;
        let column = (if case.flip { width - 1 - x } else { x }).checked_add_signed(left)?;
        let row = y.checked_add_signed(top)?;
        (column < image.width() && row < image.height()).then_some(())?;

        let pixel = image.pixel_type();
        let at = (row * image.width() + column) as usize * pixel.bytes_per_pixel();
        let sample = |channel: usize| match pixel.depth() {
            16 => u32::from(u16::from_le_bytes(
                [0, 1].map(|byte| image.pixels()[at + 2 * channel + byte]),
            )),
            _ => image.pixels()[at + channel].into(),
        };
        let white = (1u32 << pixel.depth()) - 1;
        let Metadata { palette, palette_alpha, .. } = image.metadata();
        let color = || match (palette, pixel.channels(), channel) {
            (Some(_), _, 3) => {
                let alpha = palette_alpha.as_ref().and_then(|all| all.get(sample(0) as usize));
                (alpha.map_or(255, |&alpha| alpha.into()), 255)
            }
            (Some(colors), ..) => {
                (colors.get(sample(0) as usize).map_or(0, |rgb| rgb[channel].into()), 255)
            }
            (_, 1 | 3, 3) => (white, white),
            (_, 2, 3) => (sample(1), white),
            (_, 1 | 2, _) => (sample(0), white),
            _ => (sample(channel), white),
        };
        let value = match (self.channels, self.element) {
            (Channels::Stored(_), _) => sample(channel) as f32,
            (_, Element::U8) => (color().0 * 255 / color().1) as f32,
            (_, Element::U16) => (color().0 * 65535 / color().1) as f32,
            _ => color().0 as f32 / color().1 as f32,
        };
        Some(if self.normalizes { (value - MEANS[channel]) / DEVIATIONS[channel] } else { value })
    }
}

#[track_caller]
pub fn assert_same_bytes(actual: &[u8], expected: &[u8], what: impl std::fmt::Debug) {
    assert_eq!(actual.len(), expected.len(), "{what:?}");
    if let Some(at) = actual.iter().zip(expected).position(|(one, other)| one != other) {
        panic!("byte {at} is {} and not {}: {what:?}", actual[at], expected[at]);
    }
}
