//! Compiles each kernel when it is first used, and keeps its pipelines.

use super::super::wgpu::{self, TextureFormat as Format};
use super::errors::catch_errors;
use crate::error::Result;
use crate::gpu_plan::device::{Binding, StorageFormat, StorageTexture};
use crate::gpu_plan::kernel::Kernel;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

/// These are the formats that a kernel can write, with wgpu's name for each.
const STORAGE_FORMATS: [(StorageFormat, Format); 6] = [
    (StorageFormat::Rgba8Unorm, Format::Rgba8Unorm),
    (StorageFormat::Rgba8Uint, Format::Rgba8Uint),
    (StorageFormat::Rgba16Uint, Format::Rgba16Uint),
    (StorageFormat::Rgba16Float, Format::Rgba16Float),
    (StorageFormat::Rgba32Float, Format::Rgba32Float),
    (StorageFormat::R32Float, Format::R32Float),
];

/// Gives the plan's name for a format, if a kernel can write it.
pub(crate) fn storage_format(format: Format) -> Option<StorageFormat> {
    STORAGE_FORMATS.iter().find(|pair| pair.1 == format).map(|pair| pair.0)
}

pub(crate) fn view_dimension(texture: StorageTexture) -> wgpu::TextureViewDimension {
    if texture.is_array {
        wgpu::TextureViewDimension::D2Array
    } else {
        wgpu::TextureViewDimension::D2
    }
}

/// A pipeline for each of a kernel's steps, and the layout that they share.
#[derive(Clone)]
pub(super) struct CompiledKernel {
    pub layout: wgpu::BindGroupLayout,
    pub steps: Vec<wgpu::ComputePipeline>,
}

/// Each kernel has a lock of its own, so that compiling one holds up no thread that wants another.
#[derive(Default)]
pub(super) struct PipelineCache(Mutex<HashMap<Kernel, Arc<Mutex<Option<CompiledKernel>>>>>);

impl PipelineCache {
    pub fn get(&self, device: &wgpu::Device, kernel: Kernel) -> Result<CompiledKernel> {
        let entry = self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(kernel)
            .or_default()
            .clone();
        let mut entry = entry.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(compiled) = &*entry {
            return Ok(compiled.clone());
        }
        log::debug!("compiling {kernel:?}");
        Ok(entry.insert(catch_errors(device, || compile(device, kernel))?).clone())
    }
}

fn compile(device: &wgpu::Device, kernel: Kernel) -> CompiledKernel {
    let label = Some("l3");
    let mut entries = Vec::new();
    for (binding, kind) in (0..).zip(kernel.bindings()) {
        let visibility = wgpu::ShaderStages::COMPUTE;
        entries.push(wgpu::BindGroupLayoutEntry {
            binding,
            visibility,
            ty: binding_type(kind),
            count: None,
        });
    }
    let layout = device
        .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
    let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
        bind_group_layouts: &[Some(&layout)],
        ..Default::default()
    });

    let source = kernel.source();
    #[cfg(test)]
    let source = crate::gpu_plan::sabotage::sabotaged(source);
    let source = wgpu::ShaderSource::Wgsl(source.into());
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor { label, source });
    let pipeline = |&entry_point| {
        device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&pipeline_layout),
            module: &module,
            entry_point: Some(entry_point),
            compilation_options: wgpu::PipelineCompilationOptions {
                // No result depends on workgroup memory that the kernel has not written.
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        })
    };
    CompiledKernel { layout, steps: kernel.steps().iter().map(pipeline).collect() }
}

fn binding_type(binding: Binding) -> wgpu::BindingType {
    let buffer =
        |ty| wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None };
    let texture = |sample_type| wgpu::BindingType::Texture {
        sample_type,
        view_dimension: wgpu::TextureViewDimension::D2,
        multisampled: false,
    };
    match binding {
        Binding::Uniform => buffer(wgpu::BufferBindingType::Uniform),
        Binding::ReadBuffer => buffer(wgpu::BufferBindingType::Storage { read_only: true }),
        Binding::WrittenBuffer => buffer(wgpu::BufferBindingType::Storage { read_only: false }),
        Binding::UnormTexture => texture(wgpu::TextureSampleType::Float { filterable: false }),
        Binding::UintTexture => texture(wgpu::TextureSampleType::Uint),
        Binding::WrittenTexture(texture) => {
            let pair = STORAGE_FORMATS.iter().find(|pair| pair.0 == texture.format);
            wgpu::BindingType::StorageTexture {
                access: wgpu::StorageTextureAccess::WriteOnly,
                format: pair.expect("the table has every format").1,
                view_dimension: view_dimension(texture),
            }
        }
    }
}
