//! Plans for encoding an image on the GPU, in bands of whole rows of patches, and makes a file of the results.

use super::device::{ALIGNMENT, Binding, DeviceLimits};
use super::results::{new_token, not_finished};
use crate::bytes::word_at;
use crate::codec::interface::{ShaderEncoder, SharedParts};
use crate::codec::payload::FLAG_SUBTRACT_GREEN;
use crate::codec::wgsl::{Library, add_files, shared_struct};
use crate::container::{FileWriter, Header};
use crate::cpu;
use crate::error::{Error, Result};
use crate::image::{Metadata, PixelType};
use crate::mode::Mode;
use crate::options::EncodeOptions;
use std::ops::{Deref, Range};

/// A band binds at most this many bytes. That bounds the scratch buffers, and each loop's length.
const LARGEST_BINDING: u64 = 128 << 20;
/// Encoding takes up to about this many times as long as the slowest decoding.
const SLOWDOWN: u64 = 8;
/// A band's output starts with the sum of its finished workgroups' tokens. That word is padded so that what follows
/// it can be bound.
pub(crate) const COUNTER_BYTES: u64 = ALIGNMENT;
/// An encoder's constants are padded to this many words. Every device binds a uniform of this size.
const CONSTANT_WORDS: usize = 3 << 10;

shared_struct! {
    /// A band, as the shader sees it. Some drivers need a uniform's size to be a multiple of 16 bytes.
    struct EncodeBand {
        /// In a buffer, this is the byte of the band's first pixel. In a texture, it is the band's first row.
        source_at,
        /// In a buffer, rows and pixels are this many bytes apart.
        row_stride,
        pixel_stride,
        /// It is 1 if blue comes before red in a buffer.
        is_bgr,
        /// These three are in pixels.
        width,
        height,
        patch_height,
        /// It is 1 if the file's header says that green is subtracted from red and blue.
        subtract_green,
        /// The band has this many patches in a row, and this many in all.
        patches_across,
        patches,
        /// Each patch has this many words of `scratch`, which is enough for the longest.
        patch_words,
        /// Each workgroup adds this to the counter when it has finished. `results.rs` says why.
        token,
    }
}

const _: () = assert!(size_of::<EncodeBand>().is_multiple_of(16));

impl EncodeBand {
    pub fn scratch_bytes(&self) -> u64 {
        4 * u64::from(self.patches) * u64::from(self.patch_words)
    }

    /// The band's index has a word for each patch, and one more.
    fn index_bytes(&self) -> u64 {
        4 * (u64::from(self.patches) + 1)
    }

    /// The output is the counter, the index, and room for the longest patches.
    pub fn output_bytes(&self) -> u64 {
        COUNTER_BYTES + self.index_bytes() + self.scratch_bytes()
    }

    /// Gives each step's grid. The first and last have a workgroup for each patch, and the one between them
    /// has a single workgroup.
    pub fn grids(&self) -> [[u32; 2]; 3] {
        let patches = [self.patches_across, self.patches / self.patches_across];
        [patches, [1, 1], patches]
    }

    /// Finds the packed patches in the band's output. It fails unless all workgroups have run to their end.
    fn patches_in<'a>(&self, output: &'a [u8]) -> Result<Vec<&'a [u8]>> {
        let workgroups: u32 = self.grids().iter().map(|[across, down]| across * down).sum();
        if word_at(output, 0) != workgroups.wrapping_mul(self.token) {
            return Err(not_finished());
        }
        let (index, packed) =
            output[COUNTER_BYTES as usize..].split_at(self.index_bytes() as usize);
        let start = |patch: usize| 4 * word_at(index, 4 * patch) as usize;
        Ok((0..self.patches as usize)
            .map(|patch| &packed[start(patch)..start(patch + 1)])
            .collect())
    }
}

impl Mode {
    /// The modes that a GPU can encode. Not part of the public API.
    #[doc(hidden)]
    pub fn with_gpu_encoder() -> impl DoubleEndedIterator<Item = Self> {
        Self::IN_CONTAINER.iter().copied().filter(|&mode| encoder_for(mode).is_ok())
    }
}

fn encoder_for(mode: Mode) -> Result<&'static dyn ShaderEncoder> {
    let encoder = mode.in_container().and_then(|(_, codec)| codec.shader_encoder());
    encoder.ok_or_else(|| Error::unsupported(format!("the GPU cannot encode {mode} mode")))
}

/// A frame that is cut into bands, and the start of its file.
pub(crate) struct FramePlan {
    pub header: Header,
    /// These are in order from the top. Their fields that say where the pixels lie are still 0.
    pub bands: Vec<EncodeBand>,
    /// Every band gets these words. There are none unless the mode needs some.
    pub constants: Vec<u32>,
    pub variant: u32,
    encoder: &'static dyn ShaderEncoder,
    file: FileWriter,
    /// The file has this many of the bands so far.
    appended: usize,
}

impl FramePlan {
    /// Plans for a frame whose rows are `row_stride` bytes apart. A band takes as many rows as fit a binding.
    pub fn new(
        limits: &DeviceLimits,
        options: &EncodeOptions,
        (width, height, pixel_type): (u32, u32, PixelType),
        metadata: &Metadata,
        row_stride: u64,
    ) -> Result<Self> {
        let encoder = encoder_for(options.mode)?;
        if options.overviews.is_some() {
            return Err(Error::unsupported("the GPU cannot add overviews; encode on the CPU"));
        }
        metadata.check(Some(pixel_type)).map_err(Error::invalid)?;
        let header = Header::new(options, width, height, pixel_type)?;

        let binding = limits.binding_bytes.min(LARGEST_BINDING);
        let longest_patch = encoder.longest_patch(&header) as u64;
        let coded = header.patches_across() as u64 * (longest_patch + 4);
        let pixels = row_stride.saturating_mul(header.patch_height.min(height).into());
        let in_binding = binding.saturating_sub(COUNTER_BYTES + 4) / coded.max(pixels);
        let in_pass = (limits.pass_bytes / SLOWDOWN / coded).max(1);
        let patch_rows = in_binding.min(in_pass).min(limits.grid_side.into()) as u32;
        if patch_rows == 0 || header.patches_across() > limits.grid_side as usize {
            return Err(Error::too_large(format!(
                "one row of the frame's patches exceeds the {binding} bytes that the GPU binds"
            )));
        }
        let (patches_across, rows) =
            (header.patches_across() as u32, patch_rows * header.patch_height);
        let band_at = |top: u32| EncodeBand {
            width,
            height: rows.min(height - top),
            patch_height: header.patch_height,
            subtract_green: (header.flags & FLAG_SUBTRACT_GREEN != 0).into(),
            patches_across,
            patches: patches_across * rows.min(height - top).div_ceil(header.patch_height),
            patch_words: longest_patch as u32 / 4,
            token: new_token(),
            ..EncodeBand::default()
        };
        let bands = (0..height).step_by(rows as usize).map(band_at).collect();
        let mut file = FileWriter::new(&header, metadata)?;
        let SharedParts { pieces, constants } = encoder.shared(options, &header)?;
        file.append_with(pieces.bytes.len(), |all| {
            pieces.iter().for_each(|piece| all.push(|bytes| bytes.extend(piece)))
        })?;
        let (mut constants, variant) = constants.map_or_else(Default::default, |constants| {
            (constants.words.to_vec(), constants.variant)
        });
        if variant > 0 {
            assert!(constants.len() <= CONSTANT_WORDS, "the constants exceed their uniform");
            constants.resize(CONSTANT_WORDS, 0);
        }
        Ok(Self { header, bands, constants, variant, encoder, file, appended: 0 })
    }

    /// Groups the bands so that a group's outputs are together no larger than one binding.
    pub fn rounds(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (count, step) =
            (self.bands.len(), (LARGEST_BINDING / self.bands[0].output_bytes()) as usize);
        (0..count).step_by(step).map(move |first| first..count.min(first + step))
    }

    /// Adds the outputs of the next bands to the file.
    pub fn append(&mut self, outputs: &[impl Deref<Target = [u8]>]) -> Result<()> {
        let mut patches = Vec::new();
        for (band, output) in self.bands[self.appended..].iter().zip(outputs) {
            patches.append(&mut band.patches_in(output)?);
        }
        self.appended += outputs.len();
        self.file.append_with(patches.iter().map(|patch| patch.len()).sum(), |pieces| {
            for row in patches.chunks(self.header.patches_across()) {
                self.encoder.write_row(row, pieces);
            }
        })
    }

    /// Ends a file that has all of its bands.
    pub fn finish(self) -> Result<Vec<u8>> {
        cpu::finish(self.file)
    }
}

/// What the encoder reads its pixels from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PixelInput {
    Buffer,
    UnormTexture,
    UintTexture,
}

/// The encoder's shader for one mode, one pixel type and one kind of input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FrameKernel {
    pub mode: Mode,
    /// This is that of the frame's `ShaderConstants`, or 0 if it has none.
    pub variant: u32,
    pub channels: u8,
    pub bits: u32,
    pub input: PixelInput,
}

impl FrameKernel {
    pub fn bindings(self) -> Vec<Binding> {
        let input = match self.input {
            PixelInput::Buffer => Binding::ReadBuffer,
            PixelInput::UnormTexture => Binding::UnormTexture,
            PixelInput::UintTexture => Binding::UintTexture,
        };
        let written = Binding::WrittenBuffer;
        let constants = (self.variant > 0).then_some(Binding::Uniform);
        [Binding::Uniform, input, written, written, written].into_iter().chain(constants).collect()
    }

    pub fn library(self) -> (Library, &'static [&'static str]) {
        let mut library = Library::default();
        encoder_for(self.mode).expect("the plan has checked the mode").shader_parts(&mut library);
        library.number("VARIANT", self.variant);
        library.number("CONSTANT_VECTORS", CONSTANT_WORDS as u32 / 4);
        library.define("constants", include_str!("../shaders/encoder/constants.wgsl"));
        library.number("CHANNELS", self.channels.into());
        library.number("BITS", self.bits);
        library.structure::<EncodeBand>();
        add_files!(library, "../shaders/encoder/", ["band.wgsl", "compact.wgsl"]);
        let input = match self.input {
            PixelInput::Buffer => include_str!("../shaders/encoder/read_buffer.wgsl"),
            PixelInput::UnormTexture => include_str!("../shaders/encoder/read_unorm.wgsl"),
            PixelInput::UintTexture => include_str!("../shaders/encoder/read_uint.wgsl"),
        };
        library.define("input", input);
        (library, &["encode.wgsl", "compact.wgsl"])
    }
}
