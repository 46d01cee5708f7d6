//! Carries other formats' metadata in the chunks and the EXIF block that PNG would keep it in.

use crate::image::Metadata;

/// Makes an EXIF block that holds only an orientation, which is 1 to 8.
pub(super) fn exif_with_orientation(orientation: u8) -> Vec<u8> {
    let one_short_entry = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0";
    [&one_short_entry[..], &[orientation], &[0; 7]].concat()
}

/// An XMP packet follows these bytes in a PNG's `iTXt` chunk.
pub(super) const XMP_KEYWORD: &[u8] = b"XML:com.adobe.xmp\0\0\0\0\0";

/// Carries a text as PNG's `tEXt` chunk does. The keyword ends in a zero.
pub(super) fn put_text(metadata: &mut Metadata, keyword: &[u8], text: &[u8]) {
    metadata.png_chunks.push((*b"tEXt", [keyword, text].concat()));
}

/// Takes out the first chunk of this type and keyword whose text `is_wanted`, and gives that text.
pub(super) fn take_text(
    metadata: &mut Metadata,
    (kind, keyword): (&[u8; 4], &[u8]),
    is_wanted: impl Fn(&[u8]) -> bool,
) -> Option<Vec<u8>> {
    let at = metadata.png_chunks.iter().position(|(name, content)| {
        name == kind && content.strip_prefix(keyword).is_some_and(&is_wanted)
    })?;
    Some(metadata.png_chunks.remove(at).1.split_off(keyword.len()))
}

/// Wraps an XMP packet in the chunk that PNG keeps it in.
pub(super) fn xmp_chunk(xmp: &[u8]) -> ([u8; 4], Vec<u8>) {
    (*b"iTXt", [XMP_KEYWORD, xmp].concat())
}
