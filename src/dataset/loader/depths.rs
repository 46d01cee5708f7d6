//! Watches for images whose depth does not suit the field that they are loaded into.
//!
//! Colours are scaled to the field's range, so any depth suits them. Stored channels are not scaled.

use super::options::LoaderOptions;
use crate::dataset::images::decode_l3;
use crate::error::{Error, Result};
use crate::image::Element;
use crate::layout::Channels;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Mutex, PoisonError};

/// This value and all above it round to infinity in a 16-bit float.
const FIRST_INFINITE_HALF: u16 = 65520;

const SEEN_NARROW: u8 = 1;
const SEEN_WIDE: u8 = 2;

pub(crate) struct DepthWatch {
    /// Each image field has the flag `SEEN_NARROW` after an image of up to 8 bits, and `SEEN_WIDE` after one of 16.
    seen: Vec<AtomicU8>,
    warnings: Mutex<Vec<String>>,
}

impl DepthWatch {
    pub fn new(image_fields: usize) -> Self {
        Self {
            seen: (0..image_fields).map(|_| AtomicU8::new(0)).collect(),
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

    /// Warns once for each field and cause. Fails if a sample of `file`, an L3 image, would become infinite.
    pub fn check(
        &self,
        options: &LoaderOptions,
        image: usize,
        depth: u8,
        file: &[u8],
    ) -> Result<()> {
        let (name, layout) = &options.images[image];
        if !matches!(layout.channels(), Channels::Stored(_)) || layout.element() == Element::U8 {
            return Ok(());
        }
        let kind = if depth == 16 { SEEN_WIDE } else { SEEN_NARROW };
        let seen_before = self.seen[image].fetch_or(kind, Ordering::Relaxed);
        let is_first = seen_before & kind == 0;
        if is_first && seen_before != 0 {
            self.warn(format!(
                "the field {name:?} mixes 8-bit and 16-bit images, and takes their samples as they are stored, \
                 up to 255 in some and 65535 in others; ask for gray or RGB to have them scaled alike"
            ));
        }
        let (element, largest_exact) = match layout.element() {
            Element::F16 if depth == 16 => ("float16", 2048),
            Element::BF16 if depth == 16 => ("bfloat16", 256),
            _ => return Ok(()),
        };
        if is_first {
            self.warn(format!(
                "the field {name:?} has 16-bit samples, and {element} cannot hold those above {largest_exact} \
                 exactly; use float32 or uint16"
            ));
        }
        if layout.element() == Element::F16 && !layout.is_normalized() {
            let image = decode_l3(file, &options.limits)?;
            let samples =
                image.pixels().as_chunks().0.iter().map(|&sample| u16::from_le_bytes(sample));
            if let Some(largest) = samples.max().filter(|&largest| largest >= FIRST_INFINITE_HALF) {
                return Err(Error::invalid(format!(
                    "float16 cannot hold the sample {largest}, which would be infinite; use float32 or uint16"
                )));
            }
        }
        Ok(())
    }
}
