//! The shaders for arrays, and their pipelines.

use super::super::kernel::{READ, WRITTEN, layouts, module, pipeline};
use super::wgpu;
use crate::codec::rans::wgsl::{decoder_source, format_source};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Task {
    /// For runs that start and end at multiples of 16 bytes.
    DecodeVectors,
    DecodeBytes,
    Verify,
    Encode,
}

/// One compiled shader: it serves every coding, length and type of its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ArrayKernel {
    pub task: Task,
    pub element_bytes: usize,
}

/// A pipeline for each of a kernel's steps.
pub(crate) type Steps = (wgpu::BindGroupLayout, Vec<wgpu::ComputePipeline>);

macro_rules! shaders {
    ($($name:literal),*) => {
        concat!($(include_str!(concat!("../../codec/rans/shaders/", $name, ".wgsl"))),*)
    };
}

impl ArrayKernel {
    pub fn source(self) -> String {
        let decoder = || decoder_source(self.element_bytes) + shaders!("plan", "read");
        match self.task {
            Task::DecodeVectors => decoder() + shaders!("decode", "store_vectors"),
            Task::DecodeBytes => decoder() + shaders!("decode", "store_bytes"),
            Task::Verify => decoder() + shaders!("crc", "verify"),
            Task::Encode => {
                format_source(self.element_bytes)
                    + shaders!(
                        "plan",
                        "crc",
                        "encode",
                        "encode_model",
                        "encode_streams",
                        "encode_output"
                    )
            }
        }
    }

    pub fn compile(self, device: &wgpu::Device) -> Steps {
        let (bindings, steps): (&[_], &[_]) = match self.task {
            Task::Encode => (
                &[READ, READ, READ, WRITTEN, WRITTEN, WRITTEN],
                &["count", "choose", "code", "sum", "pack"],
            ),
            Task::Verify => (&[READ, READ, READ, READ, WRITTEN], &["main"]),
            _ => (&[READ, READ, READ, READ, WRITTEN, WRITTEN], &["main"]),
        };
        let ((group, layout), module) = (layouts(device, bindings), module(device, self.source()));
        (group, steps.iter().map(|step| pipeline(device, &module, &layout, step)).collect())
    }
}
