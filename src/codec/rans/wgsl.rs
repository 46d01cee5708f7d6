//! The WGSL for arrays that our kernels and the application's shaders share.

/// It lacks `l3_head`, which reads the header, the table and the index, and `l3_entry`, which looks up a slot.
pub(crate) fn decoder_source(element_bytes: usize) -> String {
    include_str!("shaders/streams.wgsl").to_owned() + &format_source(element_bytes)
}

pub(crate) fn format_source(element_bytes: usize) -> String {
    let format = include_str!("shaders/format.wgsl");
    format!("const L3_ELEMENT_BYTES = {element_bytes}u;\n{format}")
}
