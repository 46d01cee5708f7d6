//! The variants of the shaders for rANS-coded arrays.

use super::crc::TEAM;
use super::job::{
    BAD_BLOCK, BAD_HEADER, BAD_ROW, BLOCK_RECORD_WORDS, EncodeJob, GROUP_BLOCKS, LANES,
    RECORD_HEAD_WORDS, ReadJob, TEAMS,
};
use crate::codec::rans;
use crate::codec::wgsl::{Library, add_files};
use crate::gpu_plan::device::Binding;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ArrayTask {
    /// It decodes runs that start and end at multiples of 16 bytes.
    DecodeVectors,
    /// It decodes runs that start and end at any byte.
    DecodeBytes,
    Verify,
    Encode,
}

/// One variant of the shaders. It serves every coding, length and type with elements of its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ArrayKernel {
    pub task: ArrayTask,
    pub element_bytes: usize,
}

impl ArrayKernel {
    pub fn bindings(self) -> Vec<Binding> {
        let (read, written) = match self.task {
            ArrayTask::DecodeVectors | ArrayTask::DecodeBytes => (4, 2),
            ArrayTask::Verify => (4, 1),
            ArrayTask::Encode => (3, 3),
        };
        [vec![Binding::ReadBuffer; read], vec![Binding::WrittenBuffer; written]].concat()
    }

    pub fn library(self) -> (Library, &'static [&'static str]) {
        let mut library = rans::wgsl::library(self.element_bytes);
        for (name, value) in [
            ("LANES", LANES as u32),
            ("GROUP_BLOCKS", GROUP_BLOCKS as u32),
            ("TEAM", TEAM),
            ("TEAMS", TEAMS as u32),
            ("BAD_HEADER", BAD_HEADER),
            ("BAD_ROW", BAD_ROW),
            ("BAD_BLOCK", BAD_BLOCK),
            ("RECORD_HEAD_WORDS", RECORD_HEAD_WORDS as u32),
            ("BLOCK_RECORD_WORDS", BLOCK_RECORD_WORDS as u32),
        ] {
            library.number(name, value);
        }
        library.structure::<ReadJob>();
        library.structure::<EncodeJob>();
        let job = if self.task == ArrayTask::Encode { "EncodeJob" } else { "ReadJob" };
        library.define("ArrayJob", format!("// #use {job}\nalias ArrayJob = {job};\n"));
        library
            .define("l3_coded", "@group(0) @binding(3) var<storage, read> l3_coded: array<u32>;\n");
        library.define("array_access", include_str!("../../codec/rans/shaders/kernel_access.wgsl"));
        let output = if self.task == ArrayTask::DecodeVectors {
            include_str!("../../codec/rans/shaders/store_vectors.wgsl")
        } else {
            include_str!("../../codec/rans/shaders/store_bytes.wgsl")
        };
        library.define("output", output);
        add_files!(
            library,
            "../../codec/rans/shaders/",
            [
                "plan.wgsl",
                "crc.wgsl",
                "read.wgsl",
                "decode.wgsl",
                "verify.wgsl",
                "encode.wgsl",
                "encode_model.wgsl",
                "encode_streams.wgsl",
                "encode_output.wgsl",
            ]
        );
        let roots: &[_] = match self.task {
            ArrayTask::DecodeVectors | ArrayTask::DecodeBytes => &["decode.wgsl"],
            ArrayTask::Verify => &["verify.wgsl"],
            ArrayTask::Encode => {
                &["encode_model.wgsl", "encode_streams.wgsl", "encode_output.wgsl"]
            }
        };
        (library, roots)
    }
}
