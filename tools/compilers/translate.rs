//! Translates one entry point of a shader, with the options that wgpu gives naga.

use anyhow::{Context, Result};
use ash::vk::DescriptorType;
use naga::back::{hlsl, spv};
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, ImageClass, Module, ShaderStage, TypeInner};

/// A module that has only one entry point, and only what that uses.
pub struct Step {
    module: Module,
    info: ModuleInfo,
}

impl Step {
    pub fn all_in(wgsl: &str) -> Result<Vec<Self>> {
        let module = naga::front::wgsl::parse_str(wgsl)?;
        let info =
            Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module)?;
        let step = |entry: &naga::EntryPoint| {
            let entry = Some((ShaderStage::Compute, &entry.name[..]));
            let (module, info) = naga::back::pipeline_constants::process_overrides(
                &module,
                &info,
                entry,
                &Default::default(),
            )?;
            Ok(Self { module: module.into_owned(), info: info.into_owned() })
        };
        module.entry_points.iter().map(step).collect()
    }

    pub fn name(&self) -> &str {
        &self.module.entry_points[0].name
    }

    pub fn lanes(&self) -> u32 {
        self.module.entry_points[0].workgroup_size.iter().product()
    }

    /// Gives the text, and the name that the entry point has in it.
    pub fn hlsl(&self) -> Result<(String, String)> {
        let options = hlsl::Options {
            zero_initialize_workgroup_memory: false,
            // The number of workgroups comes in a register that no binding takes.
            special_constants_binding: Some(hlsl::BindTarget { register: 9, ..Default::default() }),
            ..Default::default()
        };
        let mut text = String::new();
        let mut report = hlsl::Writer::new(&mut text, &options, &Default::default()).write(
            &self.module,
            &self.info,
            None,
        )?;
        Ok((text, report.entry_point_names.pop().context("it has no entry point")??))
    }

    /// Buffers and textures are left unchecked, because both drivers bound those accesses themselves.
    pub fn spir_v(&self) -> Result<Vec<u32>> {
        let options = spv::Options {
            lang_version: (1, 3),
            flags: spv::WriterFlags::empty(),
            zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
            bounds_check_policies: BoundsCheckPolicies {
                index: BoundsCheckPolicy::Restrict,
                ..Default::default()
            },
            ..Default::default()
        };
        Ok(spv::write_vec(&self.module, &self.info, &options, None)?)
    }

    /// Gives the number and the type of each binding.
    pub fn bindings(&self) -> impl Iterator<Item = (u32, DescriptorType)> {
        self.module.global_variables.iter().filter_map(|(_, variable)| {
            let kind = match (variable.space, &self.module.types[variable.ty].inner) {
                (_, TypeInner::Image { class: ImageClass::Storage { .. }, .. }) => {
                    DescriptorType::STORAGE_IMAGE
                }
                (_, TypeInner::Image { .. }) => DescriptorType::SAMPLED_IMAGE,
                (AddressSpace::Uniform, _) => DescriptorType::UNIFORM_BUFFER,
                _ => DescriptorType::STORAGE_BUFFER,
            };
            Some((variable.binding.as_ref()?.binding, kind))
        })
    }
}
