//! The shader variants, and their pipelines.

use crate::format::{Header, Mode};
use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

/// One compiled shader: it serves every size and patch size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Kernel {
    pub mode: Mode,
    pub channels: u8,
    pub bits: u32,
    /// Whether every row starts at a multiple of 16 bytes, which allows wider stores.
    pub aligned: bool,
}

impl Kernel {
    pub fn for_image(header: &Header) -> Self {
        let pixel = header.pixel_type;
        let aligned = header.row_bytes().is_multiple_of(16);
        Self { mode: header.mode, channels: pixel.channels(), bits: pixel.coded_bits(), aligned }
    }

    pub fn source(self) -> String {
        let constants =
            format!("const CHANNELS = {}u;\nconst BITS = {}u;\n", self.channels, self.bits);
        [
            constants.as_str(),
            include_str!("../../shaders/common.wgsl"),
            include_str!("../../shaders/row.wgsl"),
            include_str!("../../shaders/stage.wgsl"),
            match self.aligned {
                true => include_str!("../../shaders/store_vectors.wgsl"),
                false => include_str!("../../shaders/store_words.wgsl"),
            },
            match self.mode {
                Mode::Dense => concat!(
                    include_str!("../../shaders/bits.wgsl"),
                    include_str!("../../shaders/predicted.wgsl"),
                    include_str!("../../shaders/painted.wgsl"),
                    include_str!("../../shaders/dense.wgsl"),
                ),
                Mode::Paeth => include_str!("../../shaders/paeth.wgsl"),
            },
        ]
        .concat()
    }
}

/// Pipelines, each compiled when first used.
#[derive(Debug, Default)]
pub(super) struct Pipelines(Mutex<HashMap<Kernel, wgpu::ComputePipeline>>);

impl Pipelines {
    pub fn get(&self, device: &wgpu::Device, kernel: Kernel) -> wgpu::ComputePipeline {
        let mut pipelines = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        pipelines.entry(kernel).or_insert_with(|| compile(device, kernel)).clone()
    }
}

fn compile(device: &wgpu::Device, kernel: Kernel) -> wgpu::ComputePipeline {
    let started = std::time::Instant::now();
    let label = format!("{kernel:?}");
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
        label: Some(&label),
        source: wgpu::ShaderSource::Wgsl(kernel.source().into()),
    });
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some(&label),
        layout: None,
        module: &module,
        entry_point: Some("main"),
        compilation_options: wgpu::PipelineCompilationOptions {
            // No result depends on workgroup memory that the kernel has not written.
            zero_initialize_workgroup_memory: false,
            ..Default::default()
        },
        cache: None,
    });
    log::debug!("compiled {label} in {:.0?}", started.elapsed());
    pipeline
}
