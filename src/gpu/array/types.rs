//! Plain and coded arrays in the application's buffers, and reads from one to the other.

use super::super::device::buffers::BufferTable;
use super::super::wgpu;
use crate::codec::array::DType;
use crate::codec::rans::syntax::max_coded_bytes;
use crate::error::{Error, Result};
use crate::gpu_plan::array::read::ElementSelection;
use crate::gpu_plan::array::types::{
    BufferTraits, CodedSpan, PlainSpan, check_length, check_storage,
};
use std::fmt;
use std::ops::Range;

/// Plain elements in a buffer: what is encoded, or where elements are decoded to.
#[derive(Clone)]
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
        check_storage(traits_of(buffer), offset, array.bytes())?;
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

    /// The number of its elements.
    pub fn elements(&self) -> u64 {
        self.elements
    }

    pub(super) fn span(&self, buffers: &mut BufferTable) -> PlainSpan {
        let Self { offset, dtype, elements, .. } = *self;
        PlainSpan { buffer: buffers.id(&self.buffer), offset, dtype, elements }
    }

    fn bytes(&self) -> u64 {
        self.elements * self.dtype.bytes() as u64
    }
}

/// A coded array or a delta in a buffer, or the room for one. Clones are cheap.
#[derive(Clone)]
pub struct ResidentArray {
    buffer: wgpu::Buffer,
    bytes: Range<u64>,
    dtype: DType,
    elements: u64,
    /// If it is an excerpt, its first block has this number in the whole array.
    pub(super) first_block: u32,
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
        check_storage(traits_of(buffer), bytes.start, length)?;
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

    /// The number of its elements.
    pub fn elements(&self) -> u64 {
        self.elements
    }

    pub(super) fn span(&self, buffers: &mut BufferTable) -> CodedSpan {
        let Self { dtype, elements, first_block, .. } = *self;
        CodedSpan {
            buffer: buffers.id(&self.buffer),
            bytes: self.byte_range(),
            dtype,
            elements,
            first_block,
        }
    }
}

/// Which elements of a coded array to decode, and where to. The output's length says how many.
#[derive(Clone, Copy)]
pub struct ArrayRead<'a> {
    pub(super) coded: &'a ResidentArray,
    pub(super) output: &'a GpuArray,
    pub(super) selection: ElementSelection<&'a wgpu::Buffer>,
}

impl<'a> ArrayRead<'a> {
    /// All elements.
    pub fn whole(coded: &'a ResidentArray, output: &'a GpuArray) -> Self {
        Self { coded, output, selection: ElementSelection::Whole }
    }

    /// The elements from number `first` on. It is fastest from a multiple of 16 bytes.
    pub fn range(coded: &'a ResidentArray, first: u64, output: &'a GpuArray) -> Self {
        Self { coded, output, selection: ElementSelection::From(first) }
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
            selection: ElementSelection::Rows { elements: row_elements, numbers, offset },
        }
    }
}

impl fmt::Debug for GpuArray {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("GpuArray")
            .field("dtype", &self.dtype)
            .field("elements", &self.elements)
            .field("bytes", &self.byte_range())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for ResidentArray {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("ResidentArray")
            .field("dtype", &self.dtype)
            .field("elements", &self.elements)
            .field("bytes", &self.byte_range())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for ArrayRead<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("ArrayRead")
            .field("coded", &self.coded)
            .field("output", &self.output)
            .finish_non_exhaustive()
    }
}

pub(super) fn traits_of(buffer: &wgpu::Buffer) -> BufferTraits {
    BufferTraits {
        size: buffer.size(),
        is_storage: buffer.usage().contains(wgpu::BufferUsages::STORAGE),
    }
}
