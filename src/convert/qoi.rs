//! QOI, through the `image` crate.

use super::generic;
use super::inventory::Inventory;
use crate::error::Result;
use crate::image::Image;
use crate::limits::Limits;
use image::codecs::qoi::QoiDecoder;

/// The header's last byte is 0 for sRGB and 1 for linear colour.
const COLOR_SPACE_AT: usize = 13;

pub(super) fn read(file: &[u8], inventory: &Inventory, limits: &Limits) -> Result<Image> {
    let mut rest = file;
    let image = generic::read(QoiDecoder::new(&mut rest).map_err(generic::error)?, 0, limits)?;
    inventory.claim(0..file.len() - rest.len());
    if file[COLOR_SPACE_AT] != 0 {
        inventory.leave_out("its mark for linear colour");
    }
    Ok(image)
}
