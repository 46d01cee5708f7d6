//! Arrays of bytes and floats, from buffer to buffer.

mod crc;
pub(crate) mod encode;
mod host;
pub(super) mod kernel;
mod plan;
pub(super) mod read;

use super::wgpu;
use crate::codec::rans::syntax::DType;
use crate::codec::rans::syntax::max_coded_bytes;
use crate::error::{Error, Result};
use std::ops::Range;

/// Plain elements in a buffer: what is encoded, or where elements are decoded to.
#[derive(Clone, Debug)]
pub struct GpuArray {
    buffer: wgpu::Buffer,
    offset: u64,
    dtype: DType,
    elements: u64,
}

impl GpuArray {
    /// `elements` of `dtype`, from byte `offset` of a buffer with the usage `STORAGE`.
    ///
    /// The offset is a multiple of 4, and decoding is fastest to a multiple of 16. The buffer reaches
    /// the end of the last element's word. An array on a GPU takes less than 4 GiB, and may be larger
    /// than a binding.
    pub fn new(buffer: &wgpu::Buffer, offset: u64, dtype: DType, elements: u64) -> Result<Self> {
        check_length(dtype, elements)?;
        let array = Self { buffer: buffer.clone(), offset, dtype, elements };
        check_storage(buffer, offset, array.bytes())?;
        Ok(array)
    }

    /// The buffer that holds it.
    pub fn buffer(&self) -> &wgpu::Buffer {
        &self.buffer
    }

    /// Its place in the buffer.
    pub fn byte_range(&self) -> Range<u64> {
        self.offset..self.offset + self.bytes()
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Their number.
    pub fn elements(&self) -> u64 {
        self.elements
    }

    fn bytes(&self) -> u64 {
        self.elements * self.dtype.bytes() as u64
    }
}

/// A coded array in a buffer, or the room for one. Clones are cheap.
#[derive(Clone, Debug)]
pub struct ResidentArray {
    buffer: wgpu::Buffer,
    bytes: Range<u64>,
    dtype: DType,
    elements: u64,
    /// For an excerpt, its first block's number in the whole array.
    first_block: u32,
}

impl ResidentArray {
    /// A coded array of `elements` of `dtype`, at the start of `bytes` in a buffer with the usage
    /// `STORAGE`. Both ends are multiples of 4.
    ///
    /// To be encoded to, the range holds [`max_coded_bytes`]. To be decoded, it need only hold the real
    /// size. Nothing is read now: a decoder reports an array that is not as stated here.
    pub fn new(
        buffer: &wgpu::Buffer,
        bytes: Range<u64>,
        dtype: DType,
        elements: u64,
    ) -> Result<Self> {
        check_length(dtype, elements)?;
        let length = bytes.end.saturating_sub(bytes.start);
        if length < max_coded_bytes(dtype, 0) || !length.is_multiple_of(4) {
            return Err(Error::invalid(format!("no coded array takes {length} bytes")));
        }
        check_storage(buffer, bytes.start, length)?;
        Ok(Self { buffer: buffer.clone(), bytes, dtype, elements, first_block: 0 })
    }

    /// The buffer that holds it.
    pub fn buffer(&self) -> &wgpu::Buffer {
        &self.buffer
    }

    /// Its place in the buffer.
    pub fn byte_range(&self) -> Range<u64> {
        self.bytes.clone()
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Their number.
    pub fn elements(&self) -> u64 {
        self.elements
    }
}

/// Which elements of a coded array to decode, and where to. The output's length says how many.
#[derive(Clone, Copy, Debug)]
pub struct ArrayRead<'a> {
    coded: &'a ResidentArray,
    output: &'a GpuArray,
    selection: Selection<'a>,
}

#[derive(Clone, Copy, Debug)]
enum Selection<'a> {
    Whole,
    From(u64),
    Rows { elements: u64, numbers: &'a wgpu::Buffer, offset: u64 },
}

impl<'a> ArrayRead<'a> {
    /// All elements.
    pub fn whole(coded: &'a ResidentArray, output: &'a GpuArray) -> Self {
        Self { coded, output, selection: Selection::Whole }
    }

    /// The elements from number `first` on. It is fastest from a multiple of 16 bytes.
    pub fn range(coded: &'a ResidentArray, first: u64, output: &'a GpuArray) -> Self {
        Self { coded, output, selection: Selection::From(first) }
    }

    /// Rows of `row_elements` each, one after the other, as an embedding table is looked up.
    ///
    /// `numbers` has the usage `STORAGE`, and from byte `offset` a `u32` for each row of the output. The
    /// GPU reads them, so an earlier pass may write them. A number past the last row fails the read, and
    /// leaves its row of the output as it was.
    pub fn rows(
        coded: &'a ResidentArray,
        row_elements: u64,
        numbers: &'a wgpu::Buffer,
        offset: u64,
        output: &'a GpuArray,
    ) -> Self {
        Self {
            coded,
            output,
            selection: Selection::Rows { elements: row_elements, numbers, offset },
        }
    }
}

/// Shaders count an array's bytes in 32 bits.
fn check_length(dtype: DType, elements: u64) -> Result<()> {
    if max_coded_bytes(dtype, elements) > u32::MAX.into() {
        return Err(Error::too_large(format!(
            "{elements} {dtype} elements may take 4 GiB, and an array on a GPU takes less; split it"
        )));
    }
    Ok(())
}

fn check_storage(buffer: &wgpu::Buffer, offset: u64, bytes: u64) -> Result<()> {
    if !buffer.usage().contains(wgpu::BufferUsages::STORAGE) {
        return Err(Error::invalid("the buffer needs the usage STORAGE"));
    }
    check_within(buffer, offset, bytes)
}

fn check_within(buffer: &wgpu::Buffer, offset: u64, bytes: u64) -> Result<()> {
    if !offset.is_multiple_of(4) {
        return Err(Error::invalid(format!("the offset {offset} is not a multiple of 4")));
    }
    let end = bytes.checked_next_multiple_of(4).and_then(|bytes| bytes.checked_add(offset));
    if end.is_none_or(|end| end > buffer.size()) {
        return Err(Error::invalid(format!(
            "{bytes} bytes from {offset}, rounded up to a word, do not fit the buffer's {}",
            buffer.size()
        )));
    }
    Ok(())
}

fn check_apart(read: &wgpu::Buffer, written: &wgpu::Buffer) -> Result<()> {
    if read == written {
        return Err(Error::invalid("a shader cannot read the buffer that it writes; use two"));
    }
    Ok(())
}
