//! A PNG's chunks, as reading and writing both need them.

use crate::error::{Error, Result};

pub(super) const SIGNATURE_BYTES: usize = 8;
/// A chunk's length, type and checksum.
pub(super) const CHUNK_FRAME_BYTES: usize = 12;

/// The chunks that depend on the pixels, and still hold when the same pixels are compressed again.
const KNOWN_UNSAFE_CHUNKS: [&[u8; 4]; 18] = [
    b"PLTE", b"tRNS", b"cHRM", b"gAMA", b"iCCP", b"sBIT", b"sRGB", b"cICP", b"mDCV", b"cLLI",
    b"bKGD", b"hIST", b"sPLT", b"tIME", b"pCAL", b"sCAL", b"sTER", b"eXIF",
];

/// A chunk's type and content.
pub(super) type Chunk<'a> = ([u8; 4], &'a [u8]);

/// Whether a chunk may be written beside other compressed data than it came with. An upper-case last
/// letter forbids that unless the chunk is known: Apple's `iDOT`, for one, points into that data.
pub(super) fn is_safe_to_copy(name: &[u8; 4]) -> bool {
    name[3].is_ascii_lowercase() || KNOWN_UNSAFE_CHUNKS.contains(&name)
}

/// Gives the chunks up to the end marker, which is the last one. The `png` crate does not hand out those that
/// it does not know. Each comes with whether its checksum holds; the crate checks those of the pixels.
pub(super) fn split_chunks(file: &[u8]) -> Result<Vec<(Chunk<'_>, bool)>> {
    let truncated = || Error::corrupt("the PNG is truncated");
    let mut rest = &file[SIGNATURE_BYTES..];
    let mut chunks = Vec::new();
    loop {
        let (length, tail) = rest.split_first_chunk().ok_or_else(truncated)?;
        let length = (u32::from_be_bytes(*length) as usize).saturating_add(4);
        let (covered, tail) = tail.split_at_checked(length).ok_or_else(truncated)?;
        let (checksum, tail) = tail.split_first_chunk().ok_or_else(truncated)?;
        let (name, content) = covered.split_first_chunk().expect("it has four bytes or more");
        let is_intact = name == b"IDAT" || crc32fast::hash(covered).to_be_bytes() == *checksum;
        chunks.push(((*name, content), is_intact));
        if name == b"IEND" {
            return Ok(chunks);
        }
        rest = tail;
    }
}
