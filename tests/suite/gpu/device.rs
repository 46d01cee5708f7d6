//! Devices as an application would open them, and ways to read back from them.

use super::api::{self, GpuDecoder, wgpu};
use pollster::block_on;

/// Opens a decoder on a device with no features and exactly these limits.
pub fn decoder_with(limits: wgpu::Limits) -> Option<GpuDecoder> {
    open(limits, wgpu::Features::empty())
}

/// The device has those of the features that the adapter has.
pub fn open(required_limits: wgpu::Limits, features: wgpu::Features) -> Option<GpuDecoder> {
    let mut devices = crate::support::RECENT_DEVICES.lock().unwrap();
    let Some(adapter) = block_on(api::adapters()).into_iter().next() else {
        crate::support::skip_gpu("no GPU adapter was found");
        return None;
    };
    let required_features = features & adapter.features();
    let descriptor =
        wgpu::DeviceDescriptor { required_limits, required_features, ..Default::default() };
    let (device, queue) = block_on(adapter.request_device(&descriptor)).unwrap();
    devices.push_front(Box::new(device.clone()));
    devices.truncate(32);
    Some(GpuDecoder::from_device(device, queue))
}

/// Gives limits so small that small images need several bands, passes and buffers, and two-dimensional grids.
pub fn tiny_limits() -> wgpu::Limits {
    wgpu::Limits {
        max_storage_buffer_binding_size: 512 << 10,
        max_buffer_size: 2 << 20,
        max_compute_workgroups_per_dimension: 41,
        ..wgpu::Limits::downlevel_defaults()
    }
}

pub fn encoder(gpu: &GpuDecoder) -> wgpu::CommandEncoder {
    gpu.device().create_command_encoder(&Default::default())
}

/// Gives what `copy` puts in a buffer of `size` bytes.
pub fn read_back(
    gpu: &GpuDecoder,
    size: u64,
    copy: impl FnOnce(&mut wgpu::CommandEncoder, &wgpu::Buffer),
) -> Vec<u8> {
    let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
    let descriptor = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
    let (buffer, mut encoder) = (gpu.device().create_buffer(&descriptor), encoder(gpu));
    copy(&mut encoder, &buffer);
    let (sender, mapped) = std::sync::mpsc::channel();
    encoder.map_buffer_on_submit(&buffer, wgpu::MapMode::Read, .., move |result| {
        sender.send(result).unwrap()
    });
    gpu.queue().submit([encoder.finish()]);
    gpu.device().poll(wgpu::PollType::wait_indefinitely()).unwrap();
    mapped.recv().unwrap().unwrap();
    buffer.get_mapped_range(..).unwrap().to_vec()
}

pub fn read_buffer(gpu: &GpuDecoder, buffer: &wgpu::Buffer, offset: u64, length: usize) -> Vec<u8> {
    let mut bytes = read_back(gpu, length.next_multiple_of(4) as u64, |encoder, copy| {
        encoder.copy_buffer_to_buffer(buffer, offset, copy, 0, copy.size());
    });
    bytes.truncate(length);
    bytes
}

/// Makes a storage buffer that holds [`crate::oracle::UNTOUCHED`].
pub fn marked_buffer(gpu: &GpuDecoder, length: usize) -> wgpu::Buffer {
    let contents = &vec![crate::oracle::UNTOUCHED; length.next_multiple_of(4)];
    let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC;
    let descriptor = wgpu::util::BufferInitDescriptor { label: None, contents, usage };
    wgpu::util::DeviceExt::create_buffer_init(gpu.device(), &descriptor)
}

/// Submits what `record` encodes, and gives its results.
pub fn run(
    gpu: &GpuDecoder,
    record: impl FnOnce(&mut wgpu::CommandEncoder) -> l3_codec::Result<api::Status>,
) -> Vec<l3_codec::Result<()>> {
    let mut encoder = encoder(gpu);
    let status = record(&mut encoder).unwrap();
    gpu.queue().submit([encoder.finish()]);
    status.wait()
}
