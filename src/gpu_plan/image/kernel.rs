//! The variants of the shader that decodes images.

use super::job::{
    DecodeJob, JOB_WORDS, JOBS_AT, LANE_COLUMNS, STRIP_LANES, TOKEN_AT, WORKGROUP_LANES,
};
use super::upload::UploadedImage;
use crate::codec::interface::ShaderNeeds;
use crate::codec::wgsl::{Library, add_files};
use crate::gpu_plan::device::{Binding, StorageFormat, StorageTexture};
use crate::layout::OutputPixel;
use crate::mode::Mode;

/// One variant of the shader. It serves every image size, patch size, crop and stride.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DecodeKernel {
    /// The kernel that writes padding has no mode.
    pub mode: Option<Mode>,
    /// This is that of the image's `ShaderConstants`, or 0 if it has none.
    pub variant: u32,
    /// `channels` and `bits` describe the coded samples, and `pixel` describes the output.
    pub channels: u8,
    pub bits: u32,
    pub pixel: OutputPixel,
    /// It is set if samples are looked up in tables.
    pub is_tabled: bool,
    /// It is set if a job may be mirrored.
    pub flips: bool,
    /// It is set if red and blue change places.
    pub is_bgr: bool,
    pub store: Store,
}

/// How a kernel writes its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Store {
    /// It writes to a buffer in which every row starts and ends at a multiple of 16 bytes.
    Vectors,
    /// It writes to a buffer at any byte.
    Words,
    /// It writes to a storage texture.
    Texels(StorageTexture),
}

impl DecodeKernel {
    pub fn for_padding(pixel: OutputPixel, is_bgr: bool, store: Store) -> Self {
        Self {
            mode: None,
            variant: 0,
            channels: 1,
            bits: 8,
            pixel,
            is_tabled: true,
            flips: false,
            is_bgr,
            store,
        }
    }

    /// Gives the kernel that decodes an image to the same output as this one.
    pub fn for_image(self, image: &UploadedImage, is_tabled: bool, flips: bool) -> Self {
        let header = &image.header;
        let variant = image.shader_constants.as_ref().map_or(0, |constants| constants.variant);
        let (channels, bits) = (header.pixel_type.channels(), header.pixel_type.coded_bits());
        Self { mode: Some(header.mode), variant, channels, bits, is_tabled, flips, ..self }
    }

    /// Gives a kernel that does the jobs of both, if there is one. It is a little slower than each, but one
    /// dispatch fills the GPU better than two.
    pub fn joined(self, other: Self) -> Option<Self> {
        let store = match (self.store, other.store) {
            (Store::Vectors, Store::Words) | (Store::Words, Store::Vectors) => Store::Words,
            (one, other) if one == other => one,
            _ => return None,
        };
        let flips = self.flips || other.flips;
        let joined = Self { store, flips, ..self };
        (joined == Self { store, flips, ..other }).then_some(joined)
    }

    fn needs(self) -> ShaderNeeds {
        self.mode
            .and_then(Mode::in_container)
            .map(|(_, codec)| codec.shader_needs())
            .unwrap_or_default()
    }

    /// Gives the most bytes that a workgroup decodes or writes for a job. They count several times for a slow mode.
    pub fn workgroup_bytes(self, job: &DecodeJob) -> u64 {
        let output = u32::from(self.pixel.channels) * u32::from(self.pixel.element_bytes);
        let decoded = u64::from(u32::from(self.channels) * self.bits / 8)
            * self.needs().slowdown
            * u64::from(self.variant.max(1));
        u64::from(WORKGROUP_LANES * LANE_COLUMNS * job.patch_height) * decoded.max(output.into())
    }

    /// Gives how many rows the kernel stores at once. A texture lies in memory as tiles, so a store to one
    /// row fills only a part of each memory transaction. More than two rows, or wider texels, would take so
    /// much workgroup memory that few workgroups could run at once.
    fn staged_rows(self) -> u32 {
        let is_texture = self.mode.is_some() && matches!(self.store, Store::Texels(_));
        if is_texture && self.pixel.step() <= 4 && self.turns() == 1 { 2 } else { 1 }
    }

    /// Gives the number of shares of a workgroup that take turns to stage a row, so that it fits in workgroup memory.
    fn turns(self) -> u32 {
        match u32::from(self.pixel.channels) * u32::from(self.pixel.element_bytes) {
            _ if self.needs().shares_workgroup_memory => WORKGROUP_LANES / STRIP_LANES,
            ..=12 => 1,
            _ => 2,
        }
    }

    pub fn bindings(self) -> Vec<Binding> {
        let output = match self.store {
            Store::Vectors | Store::Words => Binding::WrittenBuffer,
            Store::Texels(texture) => Binding::WrittenTexture(texture),
        };
        vec![Binding::ReadBuffer, Binding::ReadBuffer, Binding::WrittenBuffer, output]
    }

    pub fn library(self) -> (Library, &'static [&'static str]) {
        let mut library = Library::default();
        for (name, value) in [
            ("CHANNELS", self.channels.into()),
            ("VARIANT", self.variant),
            ("BITS", self.bits),
            ("OUTPUTS", self.pixel.channels.into()),
            ("ELEMENT_BYTES", self.pixel.element_bytes.into()),
            ("STAGED_ROWS", self.staged_rows()),
            ("TURNS", self.turns()),
            ("LANE_COLUMNS", LANE_COLUMNS),
            ("STRIP_LANES", STRIP_LANES),
            ("WORKGROUP_LANES", WORKGROUP_LANES),
            ("TOKEN_AT", TOKEN_AT),
            ("JOBS_AT", JOBS_AT),
            ("JOB_WORDS", JOB_WORDS),
        ] {
            library.number(name, value);
        }
        library.flag("PLANAR", self.pixel.planar);
        library.flag("TABLED", self.is_tabled);
        library.flag("FLIPS", self.flips);
        library.flag("BGR", self.is_bgr);
        library.structure::<DecodeJob>();
        library.loader::<DecodeJob>("load_job", "plan.wgsl", "plan");
        add_files!(
            library,
            "../../shaders/",
            ["plan.wgsl", "common.wgsl", "row.wgsl", "convert.wgsl"]
        );
        add_files!(library, "../../shaders/", ["stage.wgsl", "lines.wgsl", "store.wgsl"]);
        library.define("constants", include_str!("../../shaders/constants.wgsl"));
        add_files!(library, "../../shaders/", ["texel_formats.wgsl", "fill.wgsl"]);
        let output = match self.store {
            Store::Vectors => include_str!("../../shaders/store_vectors.wgsl"),
            Store::Words => include_str!("../../shaders/store_words.wgsl"),
            Store::Texels(texture) => {
                library.define("put_texel", put_texel(texture));
                include_str!("../../shaders/store_texels.wgsl")
            }
        };
        library.define("output", output);
        let Some((_, codec)) = self.mode.and_then(Mode::in_container) else {
            return (library, &["fill.wgsl"]);
        };
        codec.shader_parts(&mut library);
        (library, &["decode.wgsl"])
    }
}

/// Gives the WGSL that binds a texture, and that stores a texel whose bytes are `words`.
fn put_texel(texture: StorageTexture) -> String {
    let (format, value) = match texture.format {
        StorageFormat::Rgba8Unorm => ("rgba8unorm", "unpack4x8unorm(words.x)"),
        StorageFormat::Rgba8Uint => {
            ("rgba8uint", "(words.xxxx >> vec4(0u, 8u, 16u, 24u)) & vec4(0xffu)")
        }
        StorageFormat::Rgba16Uint => ("rgba16uint", "four_halves(words)"),
        StorageFormat::Rgba16Float => ("rgba16float", "widen(four_halves(words))"),
        StorageFormat::Rgba32Float => ("rgba32float", "bitcast<vec4<f32>>(words)"),
        StorageFormat::R32Float => ("r32float", "bitcast<vec4<f32>>(words.xxxx)"),
    };
    let (array, layer) = if texture.is_array { ("_array", "layer, ") } else { ("", "") };
    format!(
        "// #use texel_formats.wgsl\n\
         @group(0) @binding(3) var texels: texture_storage_2d{array}<{format}, write>;\n\
         fn put_texel(at: vec2<u32>, layer: u32, words: vec4<u32>) {{\n    \
             textureStore(texels, at, {layer}{value});\n\
         }}\n"
    )
}
