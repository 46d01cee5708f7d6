//! A PNG's chunks, as reading and writing both need them.

use crate::convert::input::Input;
use crate::error::{Error, Result};
use std::ops::Range;

pub(super) const SIGNATURE_BYTES: usize = 8;
/// A chunk's length, type and checksum.
pub(super) const CHUNK_FRAME_BYTES: usize = 12;

/// The chunks that depend on the pixels, and still hold when the same pixels are compressed again.
const KNOWN_UNSAFE_CHUNKS: [&[u8; 4]; 18] = [
    b"PLTE", b"tRNS", b"cHRM", b"gAMA", b"iCCP", b"sBIT", b"sRGB", b"cICP", b"mDCV", b"cLLI",
    b"bKGD", b"hIST", b"sPLT", b"tIME", b"pCAL", b"sCAL", b"sTER", b"eXIF",
];

/// A chunk's type and content.
pub(super) type Chunk = ([u8; 4], Vec<u8>);

/// Whether a chunk may be written beside other compressed data than it came with. An upper-case last
/// letter forbids that unless the chunk is known: Apple's `iDOT`, for one, points into that data.
pub(super) fn is_safe_to_copy(name: &[u8; 4]) -> bool {
    name[3].is_ascii_lowercase() || KNOWN_UNSAFE_CHUNKS.contains(&name)
}

/// Gives the type of each chunk and the place of its content, up to the end marker, which is the last one. The
/// `png` crate does not hand out chunks that it does not know.
pub(super) fn locate_chunks(input: &Input) -> Result<Vec<([u8; 4], Range<u64>)>> {
    let (mut at, mut chunks) = (SIGNATURE_BYTES as u64, Vec::new());
    loop {
        let head = input.up_to(at, 8)?;
        let &[length, name] = head.as_chunks().0 else { break };
        let content = at + 8..at + 8 + u64::from(u32::from_be_bytes(length));
        at = content.end + 4;
        if at > input.length {
            break;
        }
        chunks.push((name, content));
        if name == *b"IEND" {
            return Ok(chunks);
        }
    }
    Err(Error::corrupt("the PNG is truncated"))
}
