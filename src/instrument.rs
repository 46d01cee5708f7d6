//! What `l3 bench` and `l3 devices --check` need of the library's insides. Not part of the public API.
//!
//! A public call plans, uploads and runs in one go. Here those steps are apart, so that each can be timed.

use crate::archive::Archive;
use crate::codec::simd::Level;
use crate::container::Header;
use crate::decoder::Decoder;
use crate::error::{Error, Result};
use crate::gpu::array::{encode, read};
use crate::gpu::decode::buffers;
use crate::gpu::device::submission::Download;
use crate::gpu::device::work::Work;
use crate::gpu::encode::bands;
use crate::gpu::{
    ArrayRead, Frame, GpuArray, GpuDecoder, GpuEncoder, GpuImage, ResidentArray, Status, Target,
};
use crate::gpu_plan::image::open::WholeFile;
use crate::image::Image;
use crate::layout::View;
use crate::limits::Limits;
use crate::options::EncodeOptions;
use crate::reader::Reader;
use crate::tensor::DType;
use crate::{convert, cpu, memory};
use std::borrow::Cow;
use std::io::{Read, Seek};
use std::ops::Range;
use std::time::{Duration, Instant};
use wgpu::{BufferUsages, CommandEncoder, ComputePassTimestampWrites as Timestamps};

/// Lays out a row's samples as PNG does.
pub fn png_row(row: &[u8], depth: u8) -> Cow<'_, [u8]> {
    convert::pack_row(row, depth)
}

/// Makes a PNG encoder for this image, whose compression level can still be chosen.
pub fn png_encoder<'a, W: std::io::Write>(
    image: &'a Image,
    file: W,
) -> Result<png::Encoder<'a, W>> {
    convert::encoder_for(image, file)
}

/// Decodes an archive's arrays from its start, until they hold at least `bytes`.
pub fn first_arrays(
    archive: impl Read + Seek,
    decoder: &Decoder,
    bytes: u64,
) -> Result<Vec<(Vec<u8>, DType)>> {
    Archive::open(archive, decoder)?.first_arrays(bytes)
}

/// Returns the optional features that the library asks for when it opens a device itself.
pub fn helpful_features(adapter: &wgpu::Adapter) -> wgpu::Features {
    crate::gpu::device::adapter::helpful_features(adapter)
}

/// Runs `work`, and returns the wgpu error that it raises, which would otherwise be a panic.
pub fn catch_errors<T>(gpu: &GpuDecoder, work: impl FnOnce() -> T) -> Result<T> {
    gpu.context.catch_errors(work)
}

/// Copies a byte range of a buffer to host memory.
pub fn download(
    gpu: &GpuDecoder,
    buffer: &wgpu::Buffer,
    bytes: Range<u64>,
) -> Result<impl std::ops::Deref<Target = [u8]> + use<>> {
    let download = Download { buffer: buffer.clone(), bytes };
    Ok(gpu.context.run(|_| Ok(vec![download]))?.remove(0))
}

/// Submits the commands that `record` encodes, and waits until the GPU has run them.
pub fn submit<T>(gpu: &GpuDecoder, record: impl FnOnce(&mut CommandEncoder) -> T) -> Result<T> {
    let result = catch_errors(gpu, || {
        let mut commands = gpu.device().create_command_encoder(&Default::default());
        let result = record(&mut commands);
        gpu.queue().submit([commands.finish()]);
        result
    })?;
    let polled = gpu.device().poll(wgpu::PollType::wait_indefinitely());
    polled.map_err(Error::gpu)?;
    Ok(result)
}

/// A decode that has been planned but not recorded, so that its kernels can be run many times.
pub struct PreparedDecode(Work);

impl PreparedDecode {
    /// Plans what [`GpuDecoder::decode_to_buffers`] does.
    pub fn to_buffers(gpu: &GpuDecoder, files: &[&[u8]]) -> Result<(Self, Vec<Result<GpuImage>>)> {
        gpu.prepare_buffers(files).map(|(work, images)| (Self(work), images))
    }

    /// Plans what [`GpuDecoder::record`] does.
    pub fn to_target(gpu: &GpuDecoder, views: &[View<&[u8]>], target: &Target) -> Result<Self> {
        gpu.prepare(views, target).map(Self)
    }

    /// Plans reads of coded arrays that are already on the GPU.
    pub fn array_reads(gpu: &GpuDecoder, reads: &[ArrayRead]) -> Result<Self> {
        read::prepare_reads(&gpu.context, reads, Vec::new()).map(Self)
    }

    /// Plans verifying the checksums of coded arrays that are already on the GPU.
    pub fn array_checksums(gpu: &GpuDecoder, arrays: &[&ResidentArray]) -> Result<Self> {
        read::prepare_checksums(&gpu.context, arrays).map(Self)
    }

    /// Records the copies that must come before the kernels.
    pub fn record_upload(&self, commands: &mut CommandEncoder) {
        self.0.begin(commands);
    }

    /// Records the kernels once, between the timestamps if there are any.
    pub fn record_kernels(&self, commands: &mut CommandEncoder, timestamps: Option<Timestamps>) {
        self.0.run(commands, timestamps);
    }

    /// Records reading back whether each image or array was valid.
    pub fn record_status(self, commands: &mut CommandEncoder) -> Status {
        self.0.finish(commands)
    }
}

/// Records prepared kernels once, between the timestamps if there are any. It may be called many times.
pub type RecordKernels<'a> = Box<dyn Fn(&mut CommandEncoder, Option<Timestamps>) + 'a>;

/// Plans encoding each array into the room of the coded array beside it.
pub fn prepare_array_encode(
    encoder: &GpuEncoder,
    arrays: &[(GpuArray, ResidentArray)],
) -> Result<RecordKernels<'static>> {
    let prepared = encode::prepare(&encoder.context, arrays)?;
    Ok(Box::new(move |commands, timestamps| prepared.record(commands, timestamps)))
}

/// Plans encoding a frame. It returns the kernels for each band of rows that is encoded at once.
pub fn prepare_frame_encode<'a>(
    gpu: &GpuDecoder,
    encoder: &GpuEncoder,
    frame: &Frame<'a>,
    options: &EncodeOptions,
) -> Result<Vec<RecordKernels<'a>>> {
    let (plan, mut kernels) =
        (bands::plan(&encoder.context, frame, options)?, Vec::<RecordKernels>::new());
    for band in bands::prepare(&encoder.context, frame, &plan, 0..plan.bands.len())? {
        submit(gpu, |commands| band.begin(commands))?;
        kernels.push(Box::new(move |commands, timestamps| band.run(commands, timestamps)));
    }
    Ok(kernels)
}

/// A step of one decode or encode.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Stage {
    Read,
    Checksum,
    Plan,
    Upload,
    Kernel,
    Readback,
}

/// Decodes or encodes one image with each stage run to its end before the next, and keeps their costs.
#[derive(Default)]
pub struct StagedRun {
    /// The time of each [`Stage`], indexed by its discriminant.
    pub seconds: [f64; 6],
    /// The bytes that were copied to the GPU.
    pub uploaded_bytes: u64,
    /// The bytes that were copied back from the GPU.
    pub downloaded_bytes: u64,
    /// The most bytes that were held in GPU buffers at once.
    pub gpu_bytes: u64,
}

impl StagedRun {
    /// Runs `work`, and adds its time to a stage.
    pub fn time<T>(&mut self, stage: Stage, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.seconds[stage as usize] += start.elapsed().as_secs_f64();
        result
    }

    /// Decodes a file to its pixels on the CPU.
    pub fn decode_on_cpu(&mut self, file: &[u8]) -> Result<Vec<u8>> {
        let coded =
            self.time(Stage::Plan, || Reader::of_bytes(file, &Limits::NONE)?.only_image())?;
        let coded = coded
            .ok_or_else(|| Error::unsupported("only a version 1 file is decoded in stages"))?;
        self.time(Stage::Checksum, || cpu::verify(&coded))?;
        self.time(Stage::Kernel, || {
            let mut pixels = memory::zeroed_bytes(coded.header.image_bytes())?;
            cpu::decode_into(Level::best(), &coded, &mut pixels, coded.header.row_bytes())?;
            Ok(pixels)
        })
    }

    /// Encodes an image to a file on the CPU.
    pub fn encode_on_cpu(&mut self, image: &Image, options: &EncodeOptions) -> Result<Vec<u8>> {
        let plan = || Header::new(options, image.width(), image.height(), image.pixel_type());
        let header = self.time(Stage::Plan, plan)?;
        let encode = || cpu::encode_patches(Level::best(), &image.lent(), &header, options);
        let file = self.time(Stage::Kernel, encode)?;
        self.time(Stage::Checksum, || cpu::finish(file))
    }

    /// Decodes a file on the GPU, and reads its pixels back.
    pub fn decode_on_gpu(&mut self, gpu: &GpuDecoder, file: &[u8]) -> Result<Vec<u8>> {
        let files = [file];
        let batch = self.time(Stage::Plan, || gpu.open_files(&files, WholeFile::open));
        let whole = batch[0].as_ref().map_err(Clone::clone)?;
        self.time(Stage::Checksum, || cpu::verify_view(&whole.view))?;
        let uploaded = self.time(Stage::Upload, || buffers::upload(&gpu.context, &batch))?;
        // The upload verifies the checksums as it copies, and that time must not count twice.
        let checksum = self.seconds[Stage::Checksum as usize];
        let upload = &mut self.seconds[Stage::Upload as usize];
        *upload = (*upload - checksum).max(0.0);
        let (work, mut images) =
            self.time(Stage::Plan, || buffers::place_in_buffers(&gpu.context, &batch, uploaded))?;
        let image = images.remove(0)?;
        let (buffer, length) = (image.buffer(), image.info().decoded_bytes() as usize);
        self.uploaded_bytes = work.uploaded_bytes();
        self.downloaded_bytes = length.next_multiple_of(4) as u64;
        self.gpu_bytes = work.buffer_bytes() + buffer.size() + self.downloaded_bytes;

        let decode = PreparedDecode(work);
        self.time(Stage::Upload, || submit(gpu, |commands| decode.record_upload(commands)))?;
        let kernels = |commands: &mut CommandEncoder| {
            decode.record_kernels(commands, None);
            decode.record_status(commands)
        };
        let status = self.time(Stage::Kernel, || submit(gpu, kernels))?;
        self.time(Stage::Readback, || {
            status.wait().remove(0)?;
            Ok(download(gpu, buffer, 0..buffer.size())?[..length].to_vec())
        })
    }

    /// Uploads `pixels` and encodes them to a file on the GPU. `like` gives their size, type and metadata.
    pub fn encode_on_gpu(
        &mut self,
        gpu: &GpuDecoder,
        encoder: &GpuEncoder,
        mut pixels: Vec<u8>,
        like: &Image,
        options: &EncodeOptions,
    ) -> Result<Vec<u8>> {
        let stride = pixels.len() as u64 / u64::from(like.height());
        pixels.resize(pixels.len().next_multiple_of(4), 0);
        let descriptor = wgpu::BufferDescriptor {
            label: Some("frame"),
            size: pixels.len() as u64,
            usage: BufferUsages::STORAGE | BufferUsages::COPY_DST,
            mapped_at_creation: false,
        };
        let buffer = self.time(Stage::Upload, || {
            let buffer = catch_errors(gpu, || gpu.device().create_buffer(&descriptor))?;
            submit(gpu, |_| gpu.queue().write_buffer(&buffer, 0, &pixels)).map(|()| buffer)
        })?;
        self.uploaded_bytes = buffer.size();

        let size = (like.width(), like.height());
        let frame = Frame::from_buffer(&buffer, 0, stride, size, like.pixel_type())?
            .with_metadata(like.metadata().clone());
        let context = &encoder.context;
        let mut plan = self.time(Stage::Plan, || bands::plan(context, &frame, options))?;
        for number in 0..plan.bands.len() {
            let band = self
                .time(Stage::Plan, || bands::prepare(context, &frame, &plan, number..number + 1))?
                .remove(0);
            self.downloaded_bytes += band.download.bytes;
            // The frame counts twice, because wgpu stages it. A band has two scratch buffers besides its download.
            self.gpu_bytes = self.gpu_bytes.max(2 * buffer.size() + 3 * band.download.bytes);
            self.time(Stage::Upload, || submit(gpu, |commands| band.begin(commands)))?;
            self.time(Stage::Kernel, || submit(gpu, |commands| band.run(commands, None)))?;
            self.time(Stage::Readback, || {
                let output = submit(gpu, |commands| band.finish(context, commands))?;
                plan.append(&[output.wait_within(Duration::MAX)?.read()?])
            })?;
        }
        self.time(Stage::Checksum, || plan.finish())
    }
}
