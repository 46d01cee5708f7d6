//! Watches for images whose sample type does not suit the field that they are loaded into.
//!
//! Colours of up to 16 bits are scaled to the field's range, so any depth suits them. Other samples are not scaled.

use super::options::LoaderOptions;
use crate::dataset::images::cpu_decoder;
use crate::error::{Error, Result};
use crate::image::Element;
use crate::layout::View;
use crate::reader::Reader;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Mutex, PoisonError};

/// This value and all above it round to infinity in a 16-bit float.
const FIRST_INFINITE_HALF: u16 = 65520;

pub(crate) struct DepthWatch {
    /// Each image field has a bit for each sample type that it has met.
    seen: Vec<AtomicU16>,
    warnings: Mutex<Vec<String>>,
}

fn bit_of(element: Element) -> u16 {
    1 << element as u16
}

/// Says what becomes of samples of one type in a float of another, unless they all keep their values.
fn loss_of(from: Element, to: Element) -> Option<String> {
    let significant_bits = to.fraction_bits() + 1;
    if !to.is_float() || from == to {
        None
    } else if from.is_float() {
        (from.bytes() >= to.bytes()).then(|| {
            format!(
                "{from} samples, which {to} rounds, or makes infinite if they are beyond its range"
            )
        })
    } else {
        (from.bits() > significant_bits).then(|| {
            let (bits, largest) = (from.bits(), 1_u64 << significant_bits);
            format!("{bits}-bit samples, and {to} cannot hold those above {largest} exactly")
        })
    }
}

impl DepthWatch {
    pub fn new(image_fields: usize) -> Self {
        Self {
            seen: (0..image_fields).map(|_| AtomicU16::new(0)).collect(),
            warnings: Mutex::default(),
        }
    }

    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn warn(&self, warning: String) {
        log::warn!("{warning}");
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).push(warning);
    }

    /// Warns once for each field and cause. Fails if a 16-bit sample of the file would become infinite.
    pub fn check(&self, options: &LoaderOptions, image: usize, file: &Reader) -> Result<()> {
        let (name, field) = &options.images[image];
        let (layout, from) = (&field.layout, file.spec().element);
        let is_scaled =
            !layout.channels().is_stored() && matches!(from, Element::U8 | Element::U16);
        if is_scaled || layout.element() == Element::U8 {
            return Ok(());
        }
        let seen_before = self.seen[image].fetch_or(bit_of(from), Ordering::Relaxed);
        if seen_before & bit_of(from) == 0 {
            let both = bit_of(Element::U8) | bit_of(Element::U16);
            if seen_before & both != both && (seen_before | bit_of(from)) & both == both {
                self.warn(format!(
                    "the field {name:?} mixes 8-bit and 16-bit images, and takes their samples as they are stored, \
                     up to 255 in some and 65535 in others; ask for gray or RGB to have them scaled alike"
                ));
            }
            if let Some(loss) = loss_of(from, layout.element()) {
                let wider = if from.bytes() <= 2 { "float32 or " } else { "" };
                self.warn(format!("the field {name:?} has {loss}; use {wider}{from}"));
            }
        }
        if (from, layout.element()) == (Element::U16, Element::F16) && !layout.is_normalized() {
            let raster = cpu_decoder(&options.limits)?.decode_raster(View::new(file))?;
            let samples =
                raster.samples().as_chunks().0.iter().map(|&sample| u16::from_le_bytes(sample));
            if let Some(largest) = samples.max().filter(|&largest| largest >= FIRST_INFINITE_HALF) {
                return Err(Error::invalid(format!(
                    "float16 cannot hold the sample {largest}, which would be infinite; use float32 or uint16"
                )));
            }
        }
        Ok(())
    }
}
