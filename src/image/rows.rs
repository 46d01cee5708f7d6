//! A raster that is read some rows at a time, so that it need not fit in memory.

use super::spec::RasterSpec;
use crate::error::{Error, Result};

/// Where a run of rows starts in a raster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct RowPosition {
    /// It is 0 for the full size, and 1 for the first overview.
    pub level: u32,
    /// The page, counted from 0.
    pub page: u32,
    /// The row, counted from the top of the page.
    pub row: u32,
}

impl RowPosition {
    /// Names a row of one page of one level.
    pub fn new(level: u32, page: u32, row: u32) -> Self {
        Self { level, page, row }
    }

    /// Gives the number of rows that `bytes` holds. It fails unless they are whole, and lie within the raster.
    pub(crate) fn count_rows(self, spec: &RasterSpec, bytes: usize) -> Result<u32> {
        if self.level as usize <= spec.overviews.len() && self.page < spec.pages {
            let (bytes, row_bytes) = (bytes as u64, spec.row_bytes(self.level));
            let rows = bytes / row_bytes;
            if bytes.is_multiple_of(row_bytes)
                && u64::from(self.row) + rows <= spec.size_of(self.level).1.into()
            {
                return Ok(rows as u32);
            }
        }
        Err(Error::invalid(format!(
            "{bytes} bytes from {self:?} are not whole rows of this raster ({spec})"
        )))
    }
}

/// Gives the rows of a raster on request. Encoders and converters read one, and hold only a few rows at a time.
///
/// Unless the source [can rewind](Self::can_rewind), each row is asked for once, in order: from the top of a
/// page to its bottom, page after page, and level after level.
pub trait RowSource {
    /// Describes the raster. It must not change.
    fn spec(&self) -> &RasterSpec;

    /// Fills `samples` with as many whole rows as it holds, with no padding and the bands interleaved. They lie
    /// within one page. Report a fault of your own with [`Error::from_io`].
    fn read_rows(&mut self, first: RowPosition, samples: &mut [u8]) -> Result<()>;

    /// Whether rows may be asked for again, and in any order. The encoder can then look through a large image
    /// before it codes it, which makes masks and quantised data smaller.
    fn can_rewind(&self) -> bool {
        false
    }
}

/// A raster in the caller's memory, whose rows may have padding between them.
pub struct BorrowedRows<'a> {
    pub(super) spec: std::borrow::Cow<'a, RasterSpec>,
    pub(super) samples: &'a [u8],
    /// Rows start this many bytes apart. Without a stride, each starts where the last one ends.
    pub(super) row_stride: Option<usize>,
}

impl<'a> BorrowedRows<'a> {
    /// Borrows rows that start `row_stride` bytes apart. The rows of further pages, and then of overviews, follow
    /// at the same stride. It fails if the stride or the slice is too short.
    pub fn new(spec: RasterSpec, samples: &'a [u8], row_stride: usize) -> Result<Self> {
        spec.check()?;
        let (row_bytes, stride) = (spec.row_bytes(0), row_stride as u64);
        if stride < row_bytes {
            return Err(Error::invalid(format!(
                "a row takes {row_bytes} bytes, and the stride is {stride}"
            )));
        }
        let rows: u64 =
            spec.levels().map(|(_, height)| u64::from(height) * u64::from(spec.pages)).sum();
        let needed = stride
            .saturating_mul(rows - 1)
            .saturating_add(spec.row_bytes(spec.overviews.len() as u32));
        if needed > samples.len() as u64 {
            return Err(Error::invalid(format!(
                "the raster takes {needed} bytes at this stride, and the slice has {}",
                samples.len()
            )));
        }
        Ok(Self { spec: std::borrow::Cow::Owned(spec), samples, row_stride: Some(row_stride) })
    }

    fn stride(&self, level: u32) -> usize {
        self.row_stride.unwrap_or(self.spec.row_bytes(level) as usize)
    }
}

impl RowSource for BorrowedRows<'_> {
    fn spec(&self) -> &RasterSpec {
        &self.spec
    }

    fn read_rows(&mut self, first: RowPosition, samples: &mut [u8]) -> Result<()> {
        first.count_rows(&self.spec, samples.len())?;
        let page_bytes = |level| self.spec.size_of(level).1 as usize * self.stride(level);
        let level_at: usize =
            (0..first.level).map(|level| page_bytes(level) * self.spec.pages as usize).sum();
        let stride = self.stride(first.level);
        let at =
            level_at + first.page as usize * page_bytes(first.level) + first.row as usize * stride;
        let rows = samples.chunks_mut(self.spec.row_bytes(first.level) as usize);
        for (number, row) in rows.enumerate() {
            row.copy_from_slice(&self.samples[at + number * stride..][..row.len()]);
        }
        Ok(())
    }

    fn can_rewind(&self) -> bool {
        true
    }
}

impl std::fmt::Debug for BorrowedRows<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "BorrowedRows({})", self.spec)
    }
}
