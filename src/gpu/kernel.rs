//! The shader variants, and their pipelines.

use super::encoder::EncodePipelines;
use super::job::{Job, LANE_COLUMNS, WORKGROUP_LANES};
use super::plan::{Output, Place};
use super::texel::Texels;
use super::wgpu;
use crate::container::Header;
use crate::error::Result;
use crate::layout::OutputPixel;
use crate::mode::Mode;
use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};

/// One compiled shader: it serves every size, patch size, crop and stride.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Kernel {
    /// Nothing for the kernel that writes padding.
    pub method: Option<Mode>,
    /// Of the coded samples.
    pub channels: u8,
    pub bits: u32,
    pub pixel: OutputPixel,
    /// Whether samples are looked up in tables.
    pub is_tabled: bool,
    /// Whether a job may be mirrored.
    pub flips: bool,
    /// Whether red and blue change places.
    pub is_bgr: bool,
    pub store: Store,
}

/// How a kernel writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Store {
    /// To a buffer, where every row starts and ends at a multiple of 16 bytes.
    Vectors,
    /// To a buffer, at any byte.
    Words,
    Texels(Texels),
}

impl Kernel {
    pub fn for_padding(place: Place) -> Self {
        Self {
            method: None,
            channels: 1,
            bits: 8,
            pixel: place.shape.pixel,
            is_tabled: true,
            flips: false,
            is_bgr: place.is_bgr,
            store: match place.output {
                Output::Buffer(..) => Store::Words,
                Output::Texture(_, texels, _) => Store::Texels(texels),
            },
        }
    }

    /// The kernel that decodes an image to the same output.
    pub fn for_image(self, header: &Header, is_tabled: bool, flips: bool) -> Self {
        let (channels, bits) = (header.pixel_type.channels(), header.pixel_type.coded_bits());
        Self { method: Some(header.mode), channels, bits, is_tabled, flips, ..self }
    }

    /// A kernel that does the jobs of both, if there is one. It is a little slower than each, but
    /// one dispatch fills the GPU better than two.
    pub fn joined(self, other: Self) -> Option<Self> {
        let store = match (self.store, other.store) {
            (Store::Vectors, Store::Words) | (Store::Words, Store::Vectors) => Store::Words,
            (one, other) if one == other => one,
            _ => return None,
        };
        let flips = self.flips || other.flips;
        let joined = Self { store, flips, ..self };
        (joined == Self { store, flips, ..other }).then_some(joined)
    }

    /// The most bytes that a workgroup decodes or writes for a job.
    pub fn workgroup_bytes(self, job: &Job) -> u64 {
        let output = u32::from(self.pixel.channels * self.pixel.element_bytes);
        let pixel = output.max(u32::from(self.channels) * self.bits / 8);
        u64::from(WORKGROUP_LANES * LANE_COLUMNS * job.patch_height * pixel)
    }

    /// The rows that a kernel stores at once. A texture lies in memory as tiles, and a store to one
    /// row fills only a part of each memory transaction. More rows, or wider texels, would take so
    /// much workgroup memory that few workgroups run at once.
    fn staged_rows(self) -> u8 {
        let is_texture = self.method.is_some() && matches!(self.store, Store::Texels(_));
        if is_texture && self.pixel.step() <= 8 { 2 } else { 1 }
    }

    pub fn source(self) -> String {
        let Self { pixel, is_tabled, flips, is_bgr, .. } = self;
        let OutputPixel { channels: outputs, element_bytes, planar } = pixel;
        let output = format!(
            "const OUTPUTS = {outputs}u;\nconst ELEMENT_BYTES = {element_bytes}u;\n\
             const PLANAR = {planar};\nconst TABLED = {is_tabled};\n\
             const FLIPS = {flips};\nconst BGR = {is_bgr};\nconst STAGED_ROWS = {}u;\n",
            self.staged_rows()
        );
        let store = match self.store {
            Store::Vectors => include_str!("../shaders/store_vectors.wgsl").into(),
            Store::Words => include_str!("../shaders/store_words.wgsl").into(),
            Store::Texels(texels) => texels.source() + include_str!("../shaders/store_texels.wgsl"),
        };
        [
            constants(self.channels, self.bits).as_str(),
            &output,
            include_str!("../shaders/common.wgsl"),
            include_str!("../shaders/row.wgsl"),
            include_str!("../shaders/stage.wgsl"),
            include_str!("../shaders/convert.wgsl"),
            include_str!("../shaders/store.wgsl"),
            &store,
            match self.method.and_then(Mode::in_container) {
                Some((_, codec)) => codec.shader(),
                None => include_str!("../shaders/fill.wgsl"),
            },
        ]
        .concat()
    }

    pub fn compile(self, device: &wgpu::Device) -> (wgpu::BindGroupLayout, wgpu::ComputePipeline) {
        let output = match self.store {
            Store::Vectors | Store::Words => WRITTEN,
            Store::Texels(texels) => wgpu::BindingType::StorageTexture {
                access: wgpu::StorageTextureAccess::WriteOnly,
                format: texels.format,
                view_dimension: texels.dimension(),
            },
        };
        let (group, layout) = layouts(device, &[READ, READ, WRITTEN, output]);
        (group, pipeline(device, &module(device, self.source()), &layout, "main"))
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
            + include_str!("../codec/paeth/shaders/nearest.wgsl")
            + include_str!("../codec/paeth/shaders/encode.wgsl")
            + match self.input {
                Input::Buffer => include_str!("../shaders/read_buffer.wgsl"),
                Input::UnormTexture => include_str!("../shaders/read_unorm.wgsl"),
                Input::UintTexture => include_str!("../shaders/read_uint.wgsl"),
            }
    }

    pub fn compile(self, device: &wgpu::Device) -> EncodePipelines {
        let texture = |sample_type| wgpu::BindingType::Texture {
            sample_type,
            view_dimension: wgpu::TextureViewDimension::D2,
            multisampled: false,
        };
        let input = match self.input {
            Input::Buffer => READ,
            Input::UnormTexture => texture(wgpu::TextureSampleType::Float { filterable: false }),
            Input::UintTexture => texture(wgpu::TextureSampleType::Uint),
        };
        let uniform = buffer(wgpu::BufferBindingType::Uniform);
        let (layout, shared) = layouts(device, &[uniform, input, WRITTEN, WRITTEN, WRITTEN]);
        let module = module(device, self.source());
        let steps = ["pack", "sum", "gather"].map(|step| pipeline(device, &module, &shared, step));
        EncodePipelines { layout, steps }
    }
}

fn constants(channels: u8, bits: u32) -> String {
    format!("const CHANNELS = {channels}u;\nconst BITS = {bits}u;\n")
}

/// Pipelines, each compiled when first used.
#[derive(Debug)]
pub(super) struct Pipelines<K, P>(Mutex<HashMap<K, Arc<Mutex<Option<P>>>>>);

impl<K, P> Default for Pipelines<K, P> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Copy + Debug + Eq + Hash, P: Clone> Pipelines<K, P> {
    pub fn get(&self, kernel: K, compile: impl FnOnce() -> Result<P>) -> Result<P> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // A lock for each kernel, so that compiling one holds up no thread that wants another.
        let entry = lock().entry(kernel).or_default().clone();
        let mut entry = entry.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(compiled) = &*entry {
            return Ok(compiled.clone());
        }
        log::debug!("compiling {kernel:?}");
        Ok(entry.insert(compile()?).clone())
    }
}

const fn buffer(ty: wgpu::BufferBindingType) -> wgpu::BindingType {
    wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None }
}

pub(super) const READ: wgpu::BindingType =
    buffer(wgpu::BufferBindingType::Storage { read_only: true });
pub(super) const WRITTEN: wgpu::BindingType =
    buffer(wgpu::BufferBindingType::Storage { read_only: false });

pub(super) fn layouts(
    device: &wgpu::Device,
    types: &[wgpu::BindingType],
) -> (wgpu::BindGroupLayout, wgpu::PipelineLayout) {
    let visibility = wgpu::ShaderStages::COMPUTE;
    let entry =
        |(binding, &ty)| wgpu::BindGroupLayoutEntry { binding, visibility, ty, count: None };
    let entries: Vec<_> = (0..).zip(types).map(entry).collect();
    let descriptor = wgpu::BindGroupLayoutDescriptor { label: Some("l3"), entries: &entries };
    let group = device.create_bind_group_layout(&descriptor);
    let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
        bind_group_layouts: &[Some(&group)],
        ..Default::default()
    });
    (group, layout)
}

pub(super) fn module(device: &wgpu::Device, source: String) -> wgpu::ShaderModule {
    #[cfg(test)]
    let source = super::proof_tests::sabotaged(source);
    let source = wgpu::ShaderSource::Wgsl(source.into());
    device.create_shader_module(wgpu::ShaderModuleDescriptor { label: Some("l3"), source })
}

pub(super) fn pipeline(
    device: &wgpu::Device,
    module: &wgpu::ShaderModule,
    layout: &wgpu::PipelineLayout,
    entry_point: &str,
) -> wgpu::ComputePipeline {
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some("l3"),
        layout: Some(layout),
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
