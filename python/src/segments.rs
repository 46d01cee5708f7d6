//! A file that is made of pieces of Python's memory, on the host or on a device.

use l3_codec::ReadAt;
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use std::io;
use std::ops::Range;

#[derive(FromPyObject)]
enum Memory {
    Host(PyBuffer<u8>),
    /// This is a `DeviceBytes` of `_devices.py`.
    Device(Py<PyAny>),
}

struct Segment {
    memory: Memory,
    /// It holds these bytes of the file.
    bytes: Range<u64>,
    /// CUDA's driver can copy from and to this address. It stays valid as long as `memory` lives.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only CUDA needs it"))]
    address: Option<u64>,
    /// The CUDA device of this number holds it.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only CUDA needs it"))]
    ordinal: Option<i32>,
}

/// It comes from a list of contiguous buffers and `DeviceBytes`, which follow one another in the file.
pub struct Segments(Vec<Segment>);

impl<'py> FromPyObject<'_, 'py> for Segments {
    type Error = PyErr;

    fn extract(list: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let (python, mut segments, mut end) = (list.py(), Vec::new(), 0);
        for memory in list.extract::<Vec<Memory>>()? {
            let (length, address, ordinal) = match &memory {
                Memory::Host(buffer) if !buffer.is_c_contiguous() => {
                    return Err(PyValueError::new_err("the bytes have gaps"));
                }
                Memory::Host(buffer) => (
                    buffer.len_bytes() as u64,
                    Some(buffer.buf_ptr().expose_provenance() as u64),
                    None,
                ),
                Memory::Device(bytes) => (
                    bytes.getattr(python, "nbytes")?.extract(python)?,
                    bytes.getattr(python, "address")?.extract(python)?,
                    bytes.getattr(python, "ordinal")?.extract(python)?,
                ),
            };
            segments.push(Segment { memory, bytes: end..end + length, address, ordinal });
            end += length;
        }
        Ok(Self(segments))
    }
}

impl Segments {
    pub fn len(&self) -> u64 {
        self.0.last().map_or(0, |last| last.bytes.end)
    }

    pub fn lengths(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|segment| segment.bytes.end - segment.bytes.start)
    }

    #[cfg(target_os = "linux")]
    pub fn is_on_device(&self, ordinal: i32) -> bool {
        self.0.iter().all(|segment| segment.ordinal == Some(ordinal))
    }

    pub fn is_writable(&self) -> bool {
        !self
            .0
            .iter()
            .any(|segment| matches!(&segment.memory, Memory::Host(buffer) if buffer.readonly()))
    }

    /// Splits some bytes of the file by segment. Each piece has its offset in the segment, and its place among those bytes.
    fn pieces(
        &self,
        start: u64,
        length: usize,
    ) -> io::Result<impl Iterator<Item = (&Segment, usize, Range<usize>)>> {
        let end = start
            .checked_add(length as u64)
            .filter(|&end| end <= self.len())
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        let first = self.0.partition_point(|segment| segment.bytes.end <= start);
        let touched = self.0[first..].iter().take_while(move |segment| segment.bytes.start < end);
        Ok(touched.filter(|segment| !segment.bytes.is_empty()).map(move |segment| {
            let (from, to) = (segment.bytes.start.max(start), segment.bytes.end.min(end));
            (
                segment,
                (from - segment.bytes.start) as usize,
                (from - start) as usize..(to - start) as usize,
            )
        }))
    }

    /// Does what [`Self::pieces`] does, but with each segment's address, if the device of this number can reach them all.
    ///
    /// Another GPU's memory counts as out of reach, because PyTorch's expandable segments are mapped only for their own.
    #[cfg(target_os = "linux")]
    pub fn addresses(
        &self,
        start: u64,
        length: u64,
        ordinal: i32,
    ) -> Option<Vec<(u64, usize, Range<usize>)>> {
        let locate = |(segment, offset, place): (&Segment, _, _)| {
            let is_near = segment.ordinal.is_none_or(|own| own == ordinal);
            Some((segment.address.filter(|_| is_near)?, offset, place))
        };
        self.pieces(start, length as usize).ok()?.map(locate).collect()
    }

    pub fn write_at(&self, start: u64, bytes: &[u8]) -> io::Result<()> {
        for (segment, offset, place) in self.pieces(start, bytes.len())? {
            let bytes = &bytes[place];
            match &segment.memory {
                Memory::Host(buffer) if buffer.readonly() => {
                    return Err(io::ErrorKind::PermissionDenied.into());
                }
                // SAFETY: the piece lies within the buffer, which is writable and cannot move while it is exported. No
                // reference to it is made, because another thread may use it meanwhile.
                Memory::Host(buffer) => unsafe {
                    buffer.buf_ptr().cast::<u8>().add(offset).copy_from(bytes.as_ptr(), bytes.len())
                },
                Memory::Device(device) => {
                    let write = |python: Python| {
                        device.call_method1(python, "write", (offset, PyBytes::new(python, bytes)))
                    };
                    Python::attach(write).map_err(io::Error::other)?;
                }
            }
        }
        Ok(())
    }
}

impl ReadAt for Segments {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len())
    }

    fn read_exact_at(&self, start: u64, bytes: &mut [u8]) -> io::Result<()> {
        for (segment, offset, place) in self.pieces(start, bytes.len())? {
            let bytes = &mut bytes[place];
            match &segment.memory {
                // SAFETY: the piece lies within the buffer, which cannot move while it is exported. Another thread may write
                // to it meanwhile, so only this copy is ever looked at.
                Memory::Host(buffer) => unsafe {
                    buffer
                        .buf_ptr()
                        .cast::<u8>()
                        .add(offset)
                        .copy_to(bytes.as_mut_ptr(), bytes.len())
                },
                Memory::Device(device) => Python::attach(|python| {
                    let copy: PyBuffer<u8> = device
                        .call_method1(python, "read", (offset, bytes.len()))?
                        .extract(python)?;
                    copy.copy_to_slice(python, bytes)
                })
                .map_err(io::Error::other)?,
            }
        }
        Ok(())
    }
}
