//! Has a Vulkan driver compile pipelines, and asks it what came of them. wgpu offers no such statistics.
#![allow(unsafe_code, reason = "every call of Vulkan is unsafe")]

use crate::translate::Step;
use anyhow::{Context, Result};
use ash::khr::pipeline_executable_properties as executables;
use ash::vk;
use std::collections::HashMap;
use std::ffi::CString;

/// The first device of the only driver that the environment names. Its objects live until the process ends.
pub struct Driver {
    device: ash::Device,
    executables: executables::Device,
    _library: ash::Entry,
}

pub struct Compiled {
    /// A wave has this many lanes.
    pub wave: u32,
    /// Each driver has its own names for these.
    pub statistics: HashMap<String, u64>,
}

impl Driver {
    pub fn open() -> Result<Self> {
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
        let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
        let extensions = [executables::NAME.as_ptr(), ash::ext::robustness2::NAME.as_ptr()];
        // wgpu turns on both kinds of bounded access, and they change the compiled code.
        let features = vk::PhysicalDeviceFeatures::default().robust_buffer_access(true);
        let mut robustness =
            vk::PhysicalDeviceRobustness2FeaturesEXT::default().robust_buffer_access2(true);
        let mut statistics = vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR::default()
            .pipeline_executable_info(true);
        let wanted = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions)
            .enabled_features(&features)
            .push_next(&mut robustness)
            .push_next(&mut statistics);
        // SAFETY: each handle comes from the call before, and the library stays loaded for as long as they are used.
        unsafe {
            let library = ash::Entry::load()?;
            let instance = library.create_instance(
                &vk::InstanceCreateInfo::default().application_info(&application),
                None,
            )?;
            let adapter = *instance
                .enumerate_physical_devices()?
                .first()
                .context("the driver has no device")?;
            let device = instance.create_device(adapter, &wanted, None)?;
            Ok(Self {
                executables: executables::Device::new(&instance, &device),
                device,
                _library: library,
            })
        }
    }

    pub fn compile(&self, step: &Step) -> Result<Compiled> {
        let (device, code, entry) = (&self.device, step.spir_v()?, CString::new(step.name())?);
        let compute = vk::ShaderStageFlags::COMPUTE;
        let binding = |(number, kind)| {
            let binding =
                vk::DescriptorSetLayoutBinding::default().binding(number).descriptor_type(kind);
            binding.descriptor_count(1).stage_flags(compute)
        };
        let bindings: Vec<_> = step.bindings().map(binding).collect();
        // SAFETY: naga has validated the module, the layout comes from it, and all handles belong to this device.
        unsafe {
            let set = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let sets = [device.create_descriptor_set_layout(&set, None)?];
            let layout = device.create_pipeline_layout(
                &vk::PipelineLayoutCreateInfo::default().set_layouts(&sets),
                None,
            )?;
            let module = device
                .create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&code), None)?;
            let wanted = vk::ComputePipelineCreateInfo::default()
                .flags(vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR)
                .stage(
                    vk::PipelineShaderStageCreateInfo::default()
                        .stage(compute)
                        .module(module)
                        .name(&entry),
                )
                .layout(layout);
            let pipelines =
                device.create_compute_pipelines(vk::PipelineCache::null(), &[wanted], None);
            let pipeline = pipelines.map_err(|(_, error)| error)?[0];

            let properties = self.executables.get_pipeline_executable_properties(
                &vk::PipelineInfoKHR::default().pipeline(pipeline),
            )?;
            let first = vk::PipelineExecutableInfoKHR::default().pipeline(pipeline);
            let mut statistics = HashMap::new();
            for statistic in self.executables.get_pipeline_executable_statistics(&first)? {
                if statistic.format == vk::PipelineExecutableStatisticFormatKHR::UINT64 {
                    statistics.insert(
                        statistic.name_as_c_str()?.to_str()?.to_owned(),
                        statistic.value.u64,
                    );
                }
            }
            Ok(Compiled { wave: properties[0].subgroup_size, statistics })
        }
    }
}
