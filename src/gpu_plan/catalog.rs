//! A selection of kernels that uses every part of every shader, for the tests and for other vendors' compilers.

use super::array::kernel::{ArrayKernel, ArrayTask};
use super::device::{StorageFormat, StorageTexture};
use super::frame::{FrameKernel, PixelInput};
use super::image::assemble::AssemblyKernel;
use super::image::kernel::{DecodeKernel, Store};
use super::image::resample::ResampleKernel;
use super::kernel::Kernel;
use crate::codec::learned::SIZES;
use crate::image::Element;
use crate::layout::{Conversion, Filter, OutputPixel};
use crate::mode::Mode;

/// Gives the kernels that most applications use: 8-bit images as they are stored, in a texture, and as a tensor.
fn common_decoders() -> Vec<DecodeKernel> {
    let texture =
        Store::Texels(StorageTexture { format: StorageFormat::Rgba8Unorm, is_array: false });
    let mut kernels = Vec::new();
    for (&mode, channels) in
        Mode::IN_CONTAINER.iter().flat_map(|mode| [1, 3, 4].map(|count| (mode, count)))
    {
        let pixel = OutputPixel { channels: channels.into(), element_bytes: 1, planar: false };
        let padding = DecodeKernel::for_padding(pixel, false, Store::Vectors);
        let stored = DecodeKernel { mode: Some(mode), channels, is_tabled: false, ..padding };
        let tensor = OutputPixel { element_bytes: 2, planar: channels > 1, ..pixel };
        kernels.extend([
            stored,
            DecodeKernel { store: Store::Words, ..stored },
            DecodeKernel { pixel: OutputPixel { channels: 4, ..pixel }, store: texture, ..stored },
            DecodeKernel {
                pixel: tensor,
                store: Store::Words,
                is_tabled: true,
                flips: true,
                ..stored
            },
        ]);
    }
    kernels
}

/// Gives every kernel for stored samples, and one for every kind of output, with the other choices taken in turn.
fn image_decoders() -> Vec<DecodeKernel> {
    let mut outputs = Vec::new();
    for (channels, element_bytes) in (1..=4).flat_map(|count| [1, 2, 4].map(|bytes| (count, bytes)))
    {
        for (planar, store) in [false, true]
            .map(|planar| [Store::Vectors, Store::Words].map(|store| (planar, store)))
            .concat()
        {
            outputs.push((
                OutputPixel { channels, element_bytes, planar: planar && channels > 1 },
                store,
            ));
        }
    }
    for (format, channels, element_bytes) in [
        (StorageFormat::Rgba8Unorm, 4, 1),
        (StorageFormat::Rgba8Uint, 4, 1),
        (StorageFormat::Rgba16Uint, 4, 2),
        (StorageFormat::Rgba16Float, 4, 2),
        (StorageFormat::Rgba32Float, 4, 4),
        (StorageFormat::R32Float, 1, 4),
    ] {
        let pixel = OutputPixel { channels, element_bytes, planar: false };
        outputs.extend(
            [false, true]
                .map(|is_array| (pixel, Store::Texels(StorageTexture { format, is_array }))),
        );
    }
    let mut kernels = Vec::new();
    for (turn, (pixel, store)) in outputs.into_iter().enumerate() {
        let padding = DecodeKernel::for_padding(pixel, false, store);
        let bits = 8 * u32::from(pixel.element_bytes).min(2);
        let stored =
            DecodeKernel { channels: pixel.channels as u8, bits, is_tabled: false, ..padding };
        if !pixel.planar && pixel.element_bytes < 4 && turn % 4 < 2 {
            kernels.extend(
                Mode::IN_CONTAINER.iter().map(|&mode| DecodeKernel { mode: Some(mode), ..stored }),
            );
        }
        // The turn after the last mode's is that of the padding kernel.
        let mode = Mode::IN_CONTAINER.get(turn % (Mode::IN_CONTAINER.len() + 1)).copied();
        let channels = 1 + turn as u8 / 3 % pixel.channels as u8;
        let is_bgr = pixel.channels == 4 && turn % 2 == 0;
        kernels.push(DecodeKernel {
            mode,
            channels,
            is_tabled: true,
            flips: true,
            is_bgr,
            ..stored
        });
    }
    kernels
}

/// Gives each of a mode's variants in turn, or 0 if it has none.
fn variant_of(mode: Option<Mode>, turn: u32) -> u32 {
    if mode == Some(Mode::Learned) { 1 + turn % SIZES.count() as u32 } else { 0 }
}

/// Gives the kernels that are checked. There are too many variants to take them all.
pub(super) fn kernels() -> Vec<Kernel> {
    let in_variant = |kernel: DecodeKernel, turn| DecodeKernel {
        variant: variant_of(kernel.mode, turn),
        ..kernel
    };
    let common = common_decoders().into_iter().map(|kernel| in_variant(kernel, 0));
    let others = (0..).zip(image_decoders()).map(|(turn, kernel)| in_variant(kernel, turn / 2));
    let mut kernels: Vec<_> = common.chain(others).map(Kernel::DecodeImage).collect();
    // This one takes the most workgroup memory.
    let pixel = OutputPixel { channels: 4, element_bytes: 4, planar: true };
    let widest = DecodeKernel {
        mode: Some(Mode::Learned),
        channels: 4,
        bits: 16,
        ..DecodeKernel::for_padding(pixel, false, Store::Words)
    };
    kernels.push(Kernel::DecodeImage(in_variant(widest, 2)));
    // Each type is the source of one conversion and the result of another, with the other choices taken in turn.
    for (turn, from) in Element::ALL.into_iter().enumerate() {
        let to = Element::ALL[(turn + 7) % Element::ALL.len()];
        let conversion =
            Conversion { from, to, scale: [1, 255][turn % 2], normalizes: turn % 3 == 1 };
        kernels.push(Kernel::Assemble(AssemblyKernel { conversion, interleaved: turn as u32 % 5 }));
    }
    for (from, to, filter, is_down) in [
        (Element::U8, Element::U16, Filter::Integers, true),
        (Element::U8, Element::F16, Filter::Integers, false),
        (Element::F32, Element::F32, Filter::Floats, true),
        (Element::I64, Element::F64, Filter::Nearest, false),
    ] {
        let conversion = Conversion { from, to, scale: 1, normalizes: false };
        kernels.push(Kernel::Resample(ResampleKernel { conversion, filter, is_down }));
    }
    for (turn, input) in
        (0..).zip([PixelInput::Buffer, PixelInput::UnormTexture, PixelInput::UintTexture])
    {
        for (mode, channels) in
            Mode::with_gpu_encoder().flat_map(|mode| (1..=4).map(move |channels| (mode, channels)))
        {
            let variant = variant_of(Some(mode), turn);
            kernels.extend([8, 16].map(|bits| {
                Kernel::EncodeFrame(FrameKernel { mode, variant, channels, bits, input })
            }));
        }
    }
    for task in
        [ArrayTask::DecodeVectors, ArrayTask::DecodeBytes, ArrayTask::Verify, ArrayTask::Encode]
    {
        kernels.extend(
            [1, 2, 4, 8].map(|element_bytes| Kernel::Array(ArrayKernel { task, element_bytes })),
        );
    }
    for task in [ArrayTask::EncodeDelta, ArrayTask::ApplyDelta] {
        kernels.extend(
            [1, 2, 4].map(|element_bytes| Kernel::Array(ArrayKernel { task, element_bytes })),
        );
    }
    for task in [ArrayTask::Checksum, ArrayTask::Hash] {
        kernels.push(Kernel::Array(ArrayKernel { task, element_bytes: 1 }));
    }
    kernels.push(Kernel::Pac);
    kernels
}

/// A kernel's shader.
pub struct KernelSource {
    /// It tells the variants apart, and suits a file.
    pub name: String,
    /// The whole text.
    pub wgsl: String,
    /// It is set if the kernel must not spill registers, as most for 8-bit gray, RGB and RGBA must not.
    pub is_common: bool,
}

/// Gives the shader of each kernel in the selection.
pub fn kernel_sources() -> Vec<KernelSource> {
    let source = |kernel: Kernel| {
        let samples = match kernel {
            // It keeps its last rows in scratch memory on purpose, which Intel's compiler counts as spills.
            Kernel::DecodeImage(kernel) if kernel.mode == Some(Mode::Learned) => (0, 0),
            Kernel::DecodeImage(kernel) => (kernel.channels, kernel.bits),
            Kernel::EncodeFrame(kernel) => (kernel.channels, kernel.bits),
            _ => (0, 0),
        };
        KernelSource {
            name: name_of(kernel),
            wgsl: kernel.source(),
            is_common: matches!(samples, (1 | 3 | 4, 8)),
        }
    };
    kernels().into_iter().map(source).collect()
}

fn name_of_mode(mode: Mode, variant: u32) -> String {
    if variant == 0 { mode.to_string() } else { format!("{mode}{variant}") }
}

fn name_of(kernel: Kernel) -> String {
    let name = match kernel {
        Kernel::DecodeImage(DecodeKernel {
            mode,
            variant,
            channels,
            bits,
            pixel,
            is_tabled,
            flips,
            is_bgr,
            store,
        }) => {
            let (store, is_array) = match store {
                Store::Texels(texture) => (format!("{:?}", texture.format), texture.is_array),
                _ => (format!("{store:?}"), false),
            };
            let flags = [
                (pixel.planar, "-planar"),
                (is_array, "-array"),
                (is_tabled, "-tabled"),
                (flips, "-flips"),
                (is_bgr, "-bgr"),
            ];
            let flags: String =
                flags.iter().filter_map(|&(is_set, name)| is_set.then_some(name)).collect();
            let task = mode
                .map_or("fill".into(), |mode| format!("decode-{}", name_of_mode(mode, variant)));
            format!(
                "{task}-{channels}x{bits}-to-{}x{}-{store}{flags}",
                pixel.channels,
                8 * pixel.element_bytes
            )
        }
        Kernel::Assemble(AssemblyKernel { conversion, .. }) => {
            format!("assemble-{:?}-to-{:?}", conversion.from, conversion.to)
        }
        Kernel::Resample(ResampleKernel { conversion, .. }) => {
            format!("resample-{:?}-to-{:?}", conversion.from, conversion.to)
        }
        Kernel::EncodeFrame(FrameKernel { mode, variant, channels, bits, input }) => {
            format!("encode-{}-{channels}x{bits}-from-{input:?}", name_of_mode(mode, variant))
        }
        Kernel::Array(ArrayKernel { task, element_bytes }) => {
            format!("array-{task:?}-{}", 8 * element_bytes)
        }
        Kernel::Pac => "learned-bytes".into(),
    };
    name.to_lowercase()
}
