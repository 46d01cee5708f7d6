//! Plans for encoding `paeth` on the GPU, one band of whole rows of patches at a time.

use super::device::{ALIGNMENT, Binding, DeviceLimits};
use super::results::not_finished;
use crate::bytes::word_at;
use crate::codec::paeth::syntax as paeth;
use crate::codec::wgsl::{Library, shared_struct};
use crate::container::{FileWriter, Header};
use crate::error::{Error, Result};
use crate::mode::Mode;
use std::ops::Range;

/// A band binds at most this many bytes. That bounds the GPU memory that a call holds, and each loop's length.
const LARGEST_BINDING: u64 = 128 << 20;

shared_struct! {
    /// A band, as the shader sees it.
    struct PaethBand {
        /// In a buffer, this is the byte of the band's first pixel. In a texture, it is the band's first row.
        source_at,
        /// In a buffer, rows and pixels are this many bytes apart.
        row_stride,
        pixel_stride,
        /// It is 1 if blue comes before red in a buffer.
        is_bgr,
        /// The band's size and a patch's side are in pixels.
        width,
        height,
        side,
        /// It is 1 if green is subtracted from red and blue.
        subtract_green,
        patches,
        /// Each patch has this many words of `scratch`, which is enough for the longest.
        patch_words,
    }
}

impl PaethBand {
    /// Fills in the fields that do not depend on where the pixels lie.
    pub fn new(header: &Header, patch_rows: Range<usize>) -> Self {
        let syntax = paeth::Header::new(header.grid, header.flags);
        let top = patch_rows.start as u32 * header.patch_height;
        Self {
            width: header.width,
            height: (patch_rows.len() as u32 * header.patch_height).min(header.height - top),
            side: header.patch_width,
            subtract_green: syntax.subtract_green.into(),
            patches: header.patches_in(patch_rows).len() as u32,
            patch_words: syntax.longest_patch() as u32 / 4,
            ..Self::default()
        }
    }

    /// The band's index has a word for each patch, and one more.
    pub fn index_bytes(&self) -> u64 {
        4 * (u64::from(self.patches) + 1)
    }

    pub fn scratch_bytes(&self) -> u64 {
        4 * u64::from(self.patches) * u64::from(self.patch_words)
    }

    /// Gives each step's grid. The first and last have a workgroup for each patch, and the one between them
    /// has a single workgroup.
    pub fn grids(&self) -> [[u32; 2]; 3] {
        let patches = [self.width.div_ceil(self.side), self.height.div_ceil(self.side)];
        [patches, [1, 1], patches]
    }
}

/// The count of finished workgroups is one word. It is padded so that what follows it can be bound.
pub(crate) const COUNTER_BYTES: u64 = ALIGNMENT;

/// Gives the rows of patches of each band, for a frame whose rows are `row_stride` bytes apart. A band takes as
/// many as fit a binding.
pub(crate) fn bands(
    limits: &DeviceLimits,
    header: &Header,
    row_stride: u64,
) -> Result<Vec<Range<usize>>> {
    let binding = limits.binding_bytes.min(LARGEST_BINDING);
    let longest_patch = paeth::Header::new(header.grid, header.flags).longest_patch() as u64;
    let coded = header.patches_across() as u64 * (longest_patch + 4);
    let pixels = row_stride.saturating_mul(header.patch_height.min(header.height).into());
    let in_binding = binding.saturating_sub(COUNTER_BYTES + 4) / coded.max(pixels);
    // Encoding takes about twice as long as the slowest decoding, and a band is one pass.
    let in_pass = (limits.pass_bytes / 2 / coded).max(1);
    let step = in_binding.min(in_pass).min(limits.grid_side.into()) as usize;
    if step == 0 || header.patches_across() > limits.grid_side as usize {
        return Err(Error::too_large(format!(
            "one row of the frame's patches exceeds the {binding} bytes that the GPU binds"
        )));
    }
    let starts = (0..header.patch_rows()).step_by(step);
    Ok(starts.map(|start| start..header.patch_rows().min(start + step)).collect())
}

/// The start of a band's output, which is its count of finished workgroups and then its index.
pub(crate) struct BandHead<'a> {
    index: &'a [u8],
}

impl<'a> BandHead<'a> {
    /// Fails unless the count shows that all of the band's `workgroups` have run to their end.
    pub fn parse(bytes: &'a [u8], workgroups: u32) -> Result<Self> {
        let (counter, index) = bytes.split_at(COUNTER_BYTES as usize);
        if word_at(counter, 0) != workgroups {
            return Err(not_finished());
        }
        Ok(Self { index })
    }

    /// Gives the bytes of the band's output that hold its payload, which follows the index.
    pub fn payload_range(&self) -> Range<u64> {
        let start = COUNTER_BYTES + self.index.len() as u64;
        start..start + 4 * u64::from(word_at(self.index, self.index.len() - 4))
    }

    /// Appends the band's patches to the file.
    pub fn append(&self, file: &mut FileWriter, payload: &[u8]) -> Result<()> {
        let offset = |at: usize| 4 * word_at(self.index, at) as usize;
        file.append(payload, (4..self.index.len()).step_by(4).map(|at| offset(at) - offset(at - 4)))
    }
}

/// What the encoder reads its pixels from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PixelInput {
    Buffer,
    UnormTexture,
    UintTexture,
}

/// The encoder's shader for one pixel type and one kind of input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PaethKernel {
    pub channels: u8,
    pub bits: u32,
    pub input: PixelInput,
}

impl PaethKernel {
    pub fn bindings(self) -> Vec<Binding> {
        let input = match self.input {
            PixelInput::Buffer => Binding::ReadBuffer,
            PixelInput::UnormTexture => Binding::UnormTexture,
            PixelInput::UintTexture => Binding::UintTexture,
        };
        let written = Binding::WrittenBuffer;
        vec![Binding::Uniform, input, written, written, written]
    }

    pub fn library(self) -> (Library, &'static [&'static str]) {
        let mut library = Library::default();
        let (_, codec) = Mode::Paeth.in_container().expect("the container has this mode");
        codec.shader_parts(&mut library);
        library.number("CHANNELS", self.channels.into());
        library.number("BITS", self.bits);
        library.structure::<PaethBand>();
        let input = match self.input {
            PixelInput::Buffer => include_str!("../codec/paeth/shaders/read_buffer.wgsl"),
            PixelInput::UnormTexture => include_str!("../codec/paeth/shaders/read_unorm.wgsl"),
            PixelInput::UintTexture => include_str!("../codec/paeth/shaders/read_uint.wgsl"),
        };
        library.define("input", input);
        (library, &["encode.wgsl"])
    }
}
