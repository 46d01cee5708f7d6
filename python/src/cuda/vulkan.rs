//! wgpu buffers whose memory another API can import. wgpu's own cannot be exported, as they share allocations.

use ash::{khr::external_memory_fd, vk};
use l3_codec::gpu::GpuDecoder;
use l3_codec::gpu::wgpu::{self, hal::api::Vulkan};
use std::os::fd::{FromRawFd, OwnedFd};

const OPAQUE_FD: vk::ExternalMemoryHandleTypeFlags = vk::ExternalMemoryHandleTypeFlags::OPAQUE_FD;

/// A dedicated allocation, as a file descriptor that CUDA can import.
pub struct Exported {
    pub file: OwnedFd,
    pub size: u64,
}

/// Opens the GPU that has this UUID.
pub fn open(uuid: [u8; 16]) -> Result<(wgpu::Device, wgpu::Queue), String> {
    let adapters = pollster::block_on(l3_codec::gpu::adapters());
    let adapter = adapters.iter().find(|adapter| uuid_of(adapter) == Some(uuid)).ok_or(
        "Vulkan does not see this GPU. Install the Vulkan loader (libvulkan1) and libegl1; \
         in a container, also add `graphics` to NVIDIA_DRIVER_CAPABILITIES",
    )?;
    let descriptor =
        wgpu::DeviceDescriptor { required_limits: adapter.limits(), ..Default::default() };
    let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))
        .map_err(|error| error.to_string())?;
    // SAFETY: the device is only queried.
    let exports = unsafe { device.as_hal::<Vulkan>() }.is_some_and(|device| {
        device.enabled_device_extensions().contains(&external_memory_fd::NAME)
    });
    exports.then_some((device, queue)).ok_or("the Vulkan driver cannot export memory".into())
}

fn uuid_of(adapter: &wgpu::Adapter) -> Option<[u8; 16]> {
    let mut ids = vk::PhysicalDeviceIDProperties::default();
    // SAFETY: the adapter is only queried, by a function that Vulkan 1.1 has.
    unsafe {
        let adapter = adapter.as_hal::<Vulkan>()?;
        let instance = adapter.shared_instance();
        if instance.instance_api_version() < vk::API_VERSION_1_1 {
            return None;
        }
        let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut ids);
        instance
            .raw_instance()
            .get_physical_device_properties2(adapter.raw_physical_device(), &mut properties);
    }
    Some(ids.device_uuid)
}

/// Rounds `bytes` up, so that batches of similar sizes can reuse each other's allocations.
pub fn allocation_size(bytes: u64) -> u64 {
    bytes.next_multiple_of((bytes.next_power_of_two() / 16).max(2 << 20))
}

/// Fills a buffer with zeros, and waits until that is done.
///
/// # Safety
///
/// The buffer is the device's, is bound to memory, has the usage `TRANSFER_DST`, and is used by nothing else.
unsafe fn fill_with_zeros(
    gpu: &GpuDecoder,
    raw: &ash::Device,
    buffer: vk::Buffer,
) -> Result<(), String> {
    let mut encoder = gpu.device().create_command_encoder(&Default::default());
    let written = [vk::MemoryBarrier::default()
        .src_access_mask(vk::AccessFlags::TRANSFER_WRITE)
        .dst_access_mask(vk::AccessFlags::MEMORY_READ | vk::AccessFlags::MEMORY_WRITE)];
    let (fill, later) = (vk::PipelineStageFlags::TRANSFER, vk::PipelineStageFlags::ALL_COMMANDS);
    // SAFETY: the command buffer is open, gets only these commands, and is left for wgpu to end.
    let recorded = unsafe {
        encoder.as_hal_mut::<Vulkan, _, _>(|hal| {
            let commands = hal?.raw_handle();
            raw.cmd_fill_buffer(commands, buffer, 0, vk::WHOLE_SIZE, 0);
            raw.cmd_pipeline_barrier(commands, fill, later, Default::default(), &written, &[], &[]);
            Some(())
        })
    };
    recorded.ok_or("the device is not Vulkan's")?;
    let submission_index = gpu.queue().submit([encoder.finish()]);
    let polled = gpu.device().poll(wgpu::PollType::Wait { submission_index, timeout: None });
    polled.map(drop).map_err(|error| error.to_string())
}

/// Makes a buffer of zeros, and exports its memory.
pub fn exportable_buffer(gpu: &GpuDecoder, size: u64) -> Result<(wgpu::Buffer, Exported), String> {
    let device = gpu.device();
    let failed =
        |error: vk::Result| format!("no {size} bytes of GPU memory to share with CUDA: {error}");
    if size > device.limits().max_buffer_size {
        return Err(failed(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY));
    }
    // SAFETY: the buffer and its memory are made here, on the device that takes them over; they are
    // bound once, at offset 0, with the size and usage that wgpu is told, and are initialised first, as
    // wgpu requires. Failures free them. Vulkan hands over the ownership of the file descriptor.
    unsafe {
        let hal = device.as_hal::<Vulkan>().ok_or("the device is not Vulkan's")?;
        let (raw, instance) =
            (hal.raw_device().clone(), hal.shared_instance().raw_instance().clone());
        let kinds = instance.get_physical_device_memory_properties(hal.raw_physical_device());
        drop(hal);

        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(OPAQUE_FD);
        let usage = vk::BufferUsageFlags::STORAGE_BUFFER | vk::BufferUsageFlags::TRANSFER_DST;
        let description =
            vk::BufferCreateInfo::default().size(size).usage(usage).push_next(&mut external);
        let buffer = raw.create_buffer(&description, None).map_err(failed)?;
        let needs = raw.get_buffer_memory_requirements(buffer);
        let kind = (0..kinds.memory_type_count).find(|&kind| {
            let flags = kinds.memory_types[kind as usize].property_flags;
            needs.memory_type_bits >> kind & 1 == 1
                && flags.contains(vk::MemoryPropertyFlags::DEVICE_LOCAL)
        });
        let mut export = vk::ExportMemoryAllocateInfo::default().handle_types(OPAQUE_FD);
        let mut dedicated = vk::MemoryDedicatedAllocateInfo::default().buffer(buffer);
        let description = vk::MemoryAllocateInfo::default()
            .allocation_size(needs.size)
            .memory_type_index(kind.expect("Vulkan has device memory for every buffer"))
            .push_next(&mut export)
            .push_next(&mut dedicated);
        let memory = raw.allocate_memory(&description, None);
        let memory = memory.inspect_err(|_| raw.destroy_buffer(buffer, None)).map_err(failed)?;
        let request = vk::MemoryGetFdInfoKHR::default().memory(memory).handle_type(OPAQUE_FD);
        let file = (raw.bind_buffer_memory(buffer, memory, 0))
            .and_then(|()| external_memory_fd::Device::new(&instance, &raw).get_memory_fd(&request))
            .map(|file| OwnedFd::from_raw_fd(file))
            .map_err(failed)
            .and_then(|file| fill_with_zeros(gpu, &raw, buffer).map(|()| file))
            .inspect_err(|_| {
                raw.destroy_buffer(buffer, None);
                raw.free_memory(memory, None);
            })?;

        let buffer = device.create_buffer_from_hal::<Vulkan>(
            wgpu::hal::vulkan::Buffer::from_raw_managed(buffer, memory, 0, needs.size),
            &wgpu::BufferDescriptor {
                label: Some("l3 batch"),
                size,
                usage: wgpu::BufferUsages::STORAGE,
                mapped_at_creation: false,
            },
        );
        Ok((buffer, Exported { file, size: needs.size }))
    }
}
