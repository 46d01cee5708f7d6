//! The public encoder. Its methods hand the work to `encode` and `array`.

use super::array::types::{GpuArray, ResidentArray};
use super::device::context::DeviceContext;
use super::device::status::Status;
use super::device::wait::check_can_block;
use super::encode::bands;
use super::encode::frame::Frame;
use super::encode::pending::PendingFile;
use super::{array, wgpu};
use crate::error::Result;
use crate::options::EncodeOptions;
use std::fmt;

/// Encodes frames that are already on the GPU, such as captured or rendered ones. It also encodes
/// [arrays](Self::record_arrays).
///
/// In `dense` and `paeth` mode it gives the same bytes as [`encode`](crate::encode), except that it writes no value table.
/// So an image that uses few distinct values, such as 8-bit data that is scaled to 16 bits, can be three times as large
/// as on the CPU. In `learned` mode it needs a [`Fit`](crate::Fit), and always uses that fit's network, even where `dense`
/// would be smaller. Options that ask for overviews are refused.
///
/// ```no_run
/// # fn save(device: wgpu::Device, queue: wgpu::Queue, texture: &wgpu::Texture) -> l3_codec::Result<()> {
/// use l3_codec::gpu::{Frame, GpuEncoder};
///
/// let gpu = GpuEncoder::from_device(device.clone(), queue.clone());
/// let frame = Frame::from_texture(texture, 0)?.without_alpha();
///
/// let mut encoder = device.create_command_encoder(&Default::default());
/// // Record your drawing here; the file captures its result.
/// let pending = gpu.record(&mut encoder, &frame, &Default::default())?;
/// queue.submit([encoder.finish()]);
/// let file = pending.wait()?;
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

    /// Frees the buffers that are kept for later calls.
    pub fn release_memory(&self) {
        self.context.release_memory();
    }

    /// Compiles the shaders and makes the large buffers that one frame like this needs, so that the first
    /// [`Self::record`] does not stall. That can take seconds, so call it on another thread ahead of time. It submits
    /// nothing, and does not read the frame.
    pub fn precompile(&self, like: &Frame, options: &EncodeOptions) -> Result<()> {
        let plan = bands::plan(&self.context, like, options)?;
        for band in bands::prepare(&self.context, like, &plan, 0..plan.bands.len())? {
            band.download.free();
        }
        Ok(())
    }

    /// Adds commands that encode the frame as it stands at this point of the encoder. Later commands may change it.
    /// Nothing is submitted or waited for, and no thread is started. If it fails, nothing was recorded.
    ///
    /// Each frame in flight holds a download buffer of about 1.25 times its raw size. The encoder uses that buffer
    /// again once the [`PendingFile`] is gone, so a steady stream of frames creates no buffer.
    pub fn record(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        frame: &Frame,
        options: &EncodeOptions,
    ) -> Result<PendingFile> {
        let plan = bands::plan(&self.context, frame, options)?;
        let bands = bands::prepare(&self.context, frame, &plan, 0..plan.bands.len())?;
        let bands = bands.into_iter().map(|band| band.record(&self.context, encoder)).collect();
        Ok(PendingFile { plan, bands })
    }

    /// Encodes a frame as it stands after the work submitted so far, and waits for the result.
    pub fn encode(&self, frame: &Frame, options: &EncodeOptions) -> Result<Vec<u8>> {
        check_can_block()?;
        bands::encode(&self.context, frame, options)
    }

    /// [`Self::encode`] for async code. The frame is captured by this call, and not when the future is polled. So
    /// unlike that call, it needs a download buffer for the whole frame at once.
    pub fn encode_async(
        &self,
        frame: &Frame<'_>,
        options: &EncodeOptions,
    ) -> impl Future<Output = Result<Vec<u8>>> + use<> {
        let mut file = None;
        let submitted = self.context.submit(|encoder| {
            file = Some(self.record(encoder, frame, options)?);
            Ok(Vec::new())
        });
        let file = submitted.map(|_| file.expect("it was recorded"));
        async { file?.wait_async().await }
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
        array::encode::record(&self.context, encoder, arrays, array::encode::prepare, sizes, offset)
    }

    /// Adds commands that encode deltas, with the same bytes as [`tensor::encode_delta`](crate::tensor::encode_delta).
    /// Each entry is a new array, its base, and the room for the delta. Nothing is submitted or waited for.
    ///
    /// A room holds [`max_delta_bytes`](crate::tensor::max_delta_bytes), and those must fit one binding of the device.
    /// Each delta's real size goes to `sizes` as for [`Self::record_arrays`], and counts only if its status is good.
    /// If the call fails, nothing was recorded.
    pub fn record_deltas(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        deltas: &[(GpuArray, GpuArray, ResidentArray)],
        sizes: &wgpu::Buffer,
        offset: u64,
    ) -> Result<Status> {
        array::encode::record(
            &self.context,
            encoder,
            deltas,
            array::delta::prepare_encoding,
            sizes,
            offset,
        )
    }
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
