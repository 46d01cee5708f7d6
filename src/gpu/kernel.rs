//! The shader variants, and their pipelines.

use super::encoder::EncodePipelines;
use crate::format::{Header, Method};
use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::{Mutex, PoisonError};

/// One compiled shader: it serves every size and patch size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Kernel {
    pub method: Method,
    pub channels: u8,
    pub bits: u32,
    /// Whether every row starts at a multiple of 16 bytes, which allows wider stores.
    pub aligned: bool,
}

impl Kernel {
    pub fn for_image(header: &Header) -> Self {
        let pixel = header.pixel_type;
        let aligned = header.row_bytes().is_multiple_of(16);
        Self {
            method: header.method,
            channels: pixel.channels(),
            bits: pixel.coded_bits(),
            aligned,
        }
    }

    pub fn source(self) -> String {
        [
            constants(self.channels, self.bits).as_str(),
            include_str!("../../shaders/common.wgsl"),
            include_str!("../../shaders/row.wgsl"),
            include_str!("../../shaders/stage.wgsl"),
            match self.aligned {
                true => include_str!("../../shaders/store_vectors.wgsl"),
                false => include_str!("../../shaders/store_words.wgsl"),
            },
            match self.method {
                Method::Dense => concat!(
                    include_str!("../../shaders/bits.wgsl"),
                    include_str!("../../shaders/predicted.wgsl"),
                    include_str!("../../shaders/painted.wgsl"),
                    include_str!("../../shaders/dense.wgsl"),
                ),
                Method::Paeth => concat!(
                    include_str!("../../shaders/nearest.wgsl"),
                    include_str!("../../shaders/paeth.wgsl")
                ),
            },
        ]
        .concat()
    }

    pub fn compile(self, device: &wgpu::Device) -> wgpu::ComputePipeline {
        pipeline(device, &module(device, self.source()), None, "main")
    }
}

/// The `paeth` encoder for one pixel type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct EncodeKernel {
    pub channels: u8,
    pub bits: u32,
    pub input: Input,
}

/// What an encoder reads its pixels from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Input {
    Buffer,
    UnormTexture,
    UintTexture,
}

impl EncodeKernel {
    pub fn source(self) -> String {
        constants(self.channels, self.bits)
            + include_str!("../../shaders/nearest.wgsl")
            + include_str!("../../shaders/encode_paeth.wgsl")
            + match self.input {
                Input::Buffer => include_str!("../../shaders/read_buffer.wgsl"),
                Input::UnormTexture => include_str!("../../shaders/read_unorm.wgsl"),
                Input::UintTexture => include_str!("../../shaders/read_uint.wgsl"),
            }
    }

    pub fn compile(self, device: &wgpu::Device) -> EncodePipelines {
        use wgpu::BufferBindingType::{Storage, Uniform};
        let buffer = |ty| wgpu::BindingType::Buffer {
            ty,
            has_dynamic_offset: false,
            min_binding_size: None,
        };
        let texture = |sample_type| wgpu::BindingType::Texture {
            sample_type,
            view_dimension: wgpu::TextureViewDimension::D2,
            multisampled: false,
        };
        let input = match self.input {
            Input::Buffer => buffer(Storage { read_only: true }),
            Input::UnormTexture => texture(wgpu::TextureSampleType::Float { filterable: false }),
            Input::UintTexture => texture(wgpu::TextureSampleType::Uint),
        };
        let output = buffer(Storage { read_only: false });
        let types = [buffer(Uniform), input, output, output];
        let entries = [0, 1, 2, 3].map(|binding| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: types[binding as usize],
            count: None,
        });
        let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
            label: Some("l3"),
            entries: &entries,
        });
        let shared = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            bind_group_layouts: &[Some(&layout)],
            ..Default::default()
        });
        let module = module(device, self.source());
        let steps =
            ["pack", "sum", "gather"].map(|step| pipeline(device, &module, Some(&shared), step));
        EncodePipelines { layout, steps }
    }
}

fn constants(channels: u8, bits: u32) -> String {
    format!("const CHANNELS = {channels}u;\nconst BITS = {bits}u;\n")
}

/// Pipelines, each compiled when first used.
#[derive(Debug)]
pub(super) struct Pipelines<K, P>(Mutex<HashMap<K, P>>);

impl<K, P> Default for Pipelines<K, P> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Copy + Debug + Eq + Hash, P: Clone> Pipelines<K, P> {
    pub fn get(&self, kernel: K, compile: impl FnOnce() -> P) -> P {
        let mut pipelines = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let timed = || {
            let started = std::time::Instant::now();
            let compiled = compile();
            log::debug!("compiled {kernel:?} in {:.0?}", started.elapsed());
            compiled
        };
        pipelines.entry(kernel).or_insert_with(timed).clone()
    }
}

fn module(device: &wgpu::Device, source: String) -> wgpu::ShaderModule {
    let source = wgpu::ShaderSource::Wgsl(source.into());
    device.create_shader_module(wgpu::ShaderModuleDescriptor { label: Some("l3"), source })
}

fn pipeline(
    device: &wgpu::Device,
    module: &wgpu::ShaderModule,
    layout: Option<&wgpu::PipelineLayout>,
    entry_point: &str,
) -> wgpu::ComputePipeline {
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some("l3"),
        layout,
        module,
        entry_point: Some(entry_point),
        compilation_options: wgpu::PipelineCompilationOptions {
            // No result depends on workgroup memory that the kernel has not written.
            zero_initialize_workgroup_memory: false,
            ..Default::default()
        },
        cache: None,
    })
}
