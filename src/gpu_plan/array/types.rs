//! Arrays in buffers, as a plan sees them, and the checks on their places.

use crate::codec::array::DType;
use crate::codec::rans::syntax::max_coded_bytes;
use crate::error::{Error, Result};
use crate::gpu_plan::device::BufferId;
use std::ops::Range;

/// Plain elements, from byte `offset` of a buffer.
pub(crate) struct PlainSpan {
    pub buffer: BufferId,
    pub offset: u64,
    pub dtype: DType,
    pub elements: u64,
}

impl PlainSpan {
    pub fn bytes(&self) -> u64 {
        self.elements * self.dtype.bytes() as u64
    }
}

/// A coded array in a buffer, or the room for one.
pub(crate) struct CodedSpan {
    pub buffer: BufferId,
    pub bytes: Range<u64>,
    pub dtype: DType,
    pub elements: u64,
    /// If it is an excerpt, its first block has this number in the whole array.
    pub first_block: u32,
}

/// What the checks need to know about one of the application's buffers.
#[derive(Clone, Copy)]
pub(crate) struct BufferTraits {
    pub size: u64,
    /// It is set if the buffer has the usage `STORAGE`.
    pub is_storage: bool,
}

/// Fails if the array is too long for the shaders, which count its bytes in 32 bits.
pub(crate) fn check_length(dtype: DType, elements: u64) -> Result<()> {
    if max_coded_bytes(dtype, elements) > u32::MAX.into() {
        return Err(Error::too_large(format!(
            "{elements} {dtype} elements may take 4 GiB, and an array on a GPU takes less; split it"
        )));
    }
    Ok(())
}

pub(crate) fn check_storage(buffer: BufferTraits, offset: u64, bytes: u64) -> Result<()> {
    if !buffer.is_storage {
        return Err(Error::invalid("the buffer needs the usage STORAGE"));
    }
    check_within(buffer, offset, bytes)
}

pub(crate) fn check_within(buffer: BufferTraits, offset: u64, bytes: u64) -> Result<()> {
    if !offset.is_multiple_of(4) {
        return Err(Error::invalid(format!("the offset {offset} is not a multiple of 4")));
    }
    let end = bytes.checked_next_multiple_of(4).and_then(|bytes| bytes.checked_add(offset));
    if end.is_none_or(|end| end > buffer.size) {
        return Err(Error::invalid(format!(
            "{bytes} bytes from {offset}, rounded up to a word, do not fit the buffer's {}",
            buffer.size
        )));
    }
    Ok(())
}

pub(crate) fn check_apart(read: BufferId, written: BufferId) -> Result<()> {
    if read == written {
        return Err(Error::invalid("a shader cannot read the buffer that it writes; use two"));
    }
    Ok(())
}
