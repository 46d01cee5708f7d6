//! The public encoder. Its methods choose the codec, and hand the rest to `encode` and `array`.

use super::array::types::{GpuArray, ResidentArray};
use super::device::context::DeviceContext;
use super::device::status::Status;
use super::device::wait::check_can_block;
use super::encode::frame::Frame;
use super::encode::paeth;
use super::{array, wgpu};
use crate::error::{Error, Result};
use crate::mode::Mode;
use crate::options::EncodeOptions;
use std::fmt;

/// Encodes frames that are already on the GPU, such as captured or rendered ones, in
/// [`Mode::Paeth`]. It gives the same bytes as [`encode`](crate::encode), and only those cross to
/// the host, which adds the checksums. It also encodes [arrays](Self::record_arrays).
///
/// ```no_run
/// # fn save(device: wgpu::Device, queue: wgpu::Queue, texture: &wgpu::Texture) -> l3_codec::Result<()> {
/// use l3_codec::gpu::{Frame, GpuEncoder};
/// use l3_codec::{EncodeOptions, Mode};
///
/// let encoder = GpuEncoder::from_device(device, queue);
/// let frame = Frame::from_texture(texture, 0)?.without_alpha();
/// let file = encoder.encode(&frame, &EncodeOptions::default().mode(Mode::Paeth))?;
/// # Ok(()) }
/// ```
pub struct GpuEncoder {
    pub(crate) context: DeviceContext,
}

impl GpuEncoder {
    /// Uses the device that holds the frames. It needs no features and only the default limits.
    pub fn from_device(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        Self { context: DeviceContext::new(device, queue) }
    }

    /// Frees the buffers that are kept for later calls on arrays.
    pub fn release_memory(&self) {
        self.context.release_memory();
    }

    /// Encodes a frame as it stands after the work submitted so far, and waits for the result.
    /// `options` must name [`Mode::Paeth`].
    pub fn encode(&self, frame: &Frame, options: &EncodeOptions) -> Result<Vec<u8>> {
        check_can_block()?;
        self.context.check_compute()?;
        match options.mode {
            Mode::Paeth => paeth::encode(&self.context, frame, options),
            Mode::Dense | Mode::Lll => Err(no_encoder_for(options.mode)),
        }
    }

    /// [`Self::encode`] for async code. The frame must not change until it returns.
    pub async fn encode_async(
        &self,
        frame: &Frame<'_>,
        options: &EncodeOptions,
    ) -> Result<Vec<u8>> {
        self.context.check_compute()?;
        match options.mode {
            Mode::Paeth => paeth::encode_async(&self.context, frame, options).await,
            Mode::Dense | Mode::Lll => Err(no_encoder_for(options.mode)),
        }
    }

    /// Adds commands that encode each array into its room, with the same bytes as
    /// [`tensor::encode`](crate::tensor::encode), checksums included. Nothing crosses to the host, and
    /// nothing is submitted or waited for.
    ///
    /// Each coded array's real size in bytes goes to `sizes` as a `u32`, in order from byte `offset`. That
    /// buffer needs the usage `COPY_DST`. Arrays that share a buffer, and whose rooms do, share their
    /// dispatches. Rooms must not overlap.
    ///
    /// **A size of 0 means that the array was not encoded**, because the driver stopped a kernel. Its room then
    /// holds anything, perhaps an earlier array. If you do not read the sizes on the host, call
    /// [`Self::record_arrays_with_status`] instead.
    ///
    /// The encoder keeps scratch buffers of up to 1.5 times the largest batch, until
    /// [`Self::release_memory`]. If it fails, nothing was recorded.
    pub fn record_arrays(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        arrays: &[(GpuArray, ResidentArray)],
        sizes: &wgpu::Buffer,
        offset: u64,
    ) -> Result<()> {
        self.record_arrays_with_status(encoder, arrays, sizes, offset).map(drop)
    }

    /// Does what [`Self::record_arrays`] does, and also gives a status that tells whether each array's
    /// kernels ran to their end.
    pub fn record_arrays_with_status(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        arrays: &[(GpuArray, ResidentArray)],
        sizes: &wgpu::Buffer,
        offset: u64,
    ) -> Result<Status> {
        array::encode::record(&self.context, encoder, arrays, sizes, offset)
    }
}

fn no_encoder_for(mode: Mode) -> Error {
    Error::unsupported(format!("the GPU encodes only paeth mode, not {mode}"))
}

impl fmt::Debug for GpuEncoder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("GpuEncoder")
            .field("device", &format_args!("{}", self.context))
            .finish_non_exhaustive()
    }
}

impl fmt::Display for GpuEncoder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.context.fmt(formatter)
    }
}
