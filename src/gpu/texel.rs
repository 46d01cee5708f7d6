//! The texture formats that images decode to.

use super::wgpu::{self, TextureFormat as Format};
use crate::layout::{Channels, Element};

/// What a format's texels hold, unless the caller says otherwise.
pub(super) fn contents(format: Format) -> Option<(Channels, Element)> {
    let element = match format.remove_srgb_suffix() {
        Format::R8Unorm | Format::Rg8Unorm | Format::Rgba8Unorm | Format::Bgra8Unorm => Element::U8,
        Format::R8Uint | Format::Rg8Uint | Format::Rgba8Uint => Element::U8,
        Format::R16Unorm | Format::Rg16Unorm | Format::Rgba16Unorm => Element::U16,
        Format::R16Uint | Format::Rg16Uint | Format::Rgba16Uint => Element::U16,
        Format::R16Float | Format::Rg16Float | Format::Rgba16Float => Element::F16,
        Format::R32Float | Format::Rg32Float | Format::Rgba32Float => Element::F32,
        _ => return None,
    };
    let channels = match format.components() {
        4 => Channels::Rgba,
        1 if !matches!(format, Format::R8Uint | Format::R16Uint) => Channels::Gray,
        count => Channels::Stored(count),
    };
    Some((channels, element))
}

/// The formats that every device lets a shader write, with the WGSL that turns a texel's `words`
/// into what `textureStore` takes.
const STORABLE: [(Format, &str, &str); 6] = [
    (Format::Rgba8Unorm, "rgba8unorm", "unpack4x8unorm(words.x)"),
    (Format::Rgba8Uint, "rgba8uint", "(words.xxxx >> vec4(0u, 8u, 16u, 24u)) & vec4(0xffu)"),
    (Format::Rgba16Uint, "rgba16uint", "four_halves(words)"),
    (Format::Rgba16Float, "rgba16float", "widen(four_halves(words))"),
    (Format::Rgba32Float, "rgba32float", "bitcast<vec4<f32>>(words)"),
    (Format::R32Float, "r32float", "bitcast<vec4<f32>>(words.xxxx)"),
];

/// A kind of storage texture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Texels {
    pub format: Format,
    /// OpenGL cannot view one layer as an array, nor a layer of an array as a texture.
    is_array: bool,
}

impl Texels {
    pub fn all() -> impl Iterator<Item = Self> {
        STORABLE
            .iter()
            .flat_map(|&(format, ..)| [false, true].map(|is_array| Self { format, is_array }))
    }

    /// Nothing if a shader cannot write the texture.
    pub fn of(texture: &wgpu::Texture) -> Option<Self> {
        let texels =
            Self { format: texture.format(), is_array: texture.depth_or_array_layers() > 1 };
        let is_storage = texture.usage().contains(wgpu::TextureUsages::STORAGE_BINDING);
        Self::all().find(|&known| is_storage && known == texels)
    }

    pub fn dimension(self) -> wgpu::TextureViewDimension {
        match self.is_array {
            true => wgpu::TextureViewDimension::D2Array,
            false => wgpu::TextureViewDimension::D2,
        }
    }

    /// What `shaders/store_texels.wgsl` needs.
    pub fn source(self) -> String {
        let (_, name, value) = STORABLE.iter().find(|row| row.0 == self.format).expect("storable");
        let (array, layer) = if self.is_array { ("_array", "layer, ") } else { ("", "") };
        format!(
            "@group(0) @binding(3) var texels: texture_storage_2d{array}<{name}, write>;
            fn put_texel(at: vec2<u32>, layer: u32, words: vec4<u32>) {{
                textureStore(texels, at, {layer}{value});
            }}\n"
        )
    }
}
