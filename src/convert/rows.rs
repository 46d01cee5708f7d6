//! The two plainest sources of rows: a raster that was decoded whole, and a file that stores its rows bare.

use super::input::Input;
use super::samples::{check_maximum, maximum_of, swap_bytes};
use crate::error::{Error, Result};
use crate::image::{Raster, RasterSpec, RowPosition, RowSource};
use std::io::Read;

/// What the reader of a format gives.
#[allow(clippy::large_enum_variant, reason = "there is only one for each file")]
pub(super) enum Rows<'a> {
    Whole(Raster),
    /// It can rewind.
    Streamed(Box<dyn RowSource + 'a>),
}

/// Rows that follow one another in a file with no compression and no padding, page after page.
pub(super) struct BareRows<'a> {
    pub spec: RasterSpec,
    /// Its position is that of the first row.
    pub input: Input<'a>,
    pub is_big_endian: bool,
    pub is_bottom_up: bool,
}

impl<'a> BareRows<'a> {
    /// Fails if the file is too short. Gives the rows, and the place where they end.
    pub fn checked(self) -> Result<(Rows<'a>, u64)> {
        let end = self.input.position.saturating_add(self.spec.decoded_bytes());
        if end > self.input.length {
            return Err(Error::corrupt(format!(
                "the file is truncated: its header says {}",
                self.spec
            )));
        }
        Ok((Rows::Streamed(Box::new(self)), end))
    }
}

impl RowSource for BareRows<'_> {
    fn spec(&self) -> &RasterSpec {
        &self.spec
    }

    fn read_rows(&mut self, first: RowPosition, samples: &mut [u8]) -> Result<()> {
        let RasterSpec { height, element, .. } = self.spec;
        let (count, row_bytes) =
            (first.count_rows(&self.spec, samples.len())?, self.spec.row_bytes(0));
        let row = if self.is_bottom_up { height - first.row - count } else { first.row };
        let rows_before = u64::from(first.page) * u64::from(height) + u64::from(row);
        let mut input = self.input.at(self.input.position + rows_before * row_bytes);
        if self.is_bottom_up {
            samples.rchunks_mut(row_bytes as usize).try_for_each(|row| input.read_exact(row))
        } else {
            input.read_exact(samples)
        }
        .map_err(Error::from_io)?;
        if self.is_big_endian {
            swap_bytes(samples, element.bytes());
        }
        check_maximum(samples, element, maximum_of(&self.spec))
    }
}
