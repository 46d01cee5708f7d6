//! The variants of the shaders for arrays, and the shapes of their dispatches.

use super::crc::TEAM;
use super::job::{
    BAD_BLOCK, BAD_HEADER, BAD_ROW, BLOCK_RECORD_WORDS, CHECKSUM_PIECE_WORDS, DELTA_LANES,
    DELTA_RECORD_WORDS, DeltaJob, DigestJob, EncodeJob, GROUP_BLOCKS, LANES, LATE_FAULT,
    RECORD_HEAD_WORDS, ReadJob, TEAMS,
};
use crate::codec::delta::syntax::BLOCK_UNITS;
use crate::codec::rans::syntax::BLOCK_ELEMENTS;
use crate::codec::wgsl::{Library, SharedStruct, add_files};
use crate::codec::{delta, rans};
use crate::gpu_plan::device::Binding;

/// A byte of a delta is taken to last this many times as long as one of a coded array, for the watchdog's sake.
const DELTA_SLOWDOWN: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ArrayTask {
    /// It decodes runs that start and end at multiples of 16 bytes.
    DecodeVectors,
    /// It decodes runs that start and end at any byte.
    DecodeBytes,
    Verify,
    Encode,
    EncodeDelta,
    ApplyDelta,
    /// It computes the CRC-32 of a plain array.
    Checksum,
    /// It computes the BLAKE3 hash of a plain array.
    Hash,
}

/// One variant of the shaders. It serves every coding, length and type with elements of its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ArrayKernel {
    pub task: ArrayTask,
    /// For a delta, this is the size of a unit.
    pub element_bytes: usize,
}

impl ArrayKernel {
    pub fn bindings(self) -> Vec<Binding> {
        let (read, written) = match self.task {
            ArrayTask::DecodeVectors | ArrayTask::DecodeBytes | ArrayTask::EncodeDelta => (4, 2),
            ArrayTask::Verify => (4, 1),
            ArrayTask::Encode => (3, 3),
            ArrayTask::ApplyDelta | ArrayTask::Checksum | ArrayTask::Hash => (3, 2),
        };
        [vec![Binding::ReadBuffer; read], vec![Binding::WrittenBuffer; written]].concat()
    }

    pub fn steps(self) -> &'static [&'static str] {
        match self.task {
            ArrayTask::Encode => &["count", "choose", "code", "sum", "pack"],
            ArrayTask::EncodeDelta => &["choose", "measure", "sum", "store", "seal"],
            ArrayTask::ApplyDelta => &["check", "apply"],
            _ => &["main"],
        }
    }

    /// Gives the grid of each step, for this many jobs with this many groups of blocks in all.
    pub fn grids(self, jobs: u32, groups: u32) -> Vec<[u32; 2]> {
        let (parts, blocks) = (groups * (GROUP_BLOCKS / TEAMS) as u32, DELTA_LANES as u32);
        match self.task {
            ArrayTask::Encode => [parts, jobs, groups, jobs, parts].map(|width| [width, 1]).into(),
            ArrayTask::EncodeDelta => {
                vec![
                    [groups, blocks],
                    [groups, 1],
                    [jobs, 1],
                    [groups, 1],
                    [groups, blocks / TEAMS as u32],
                ]
            }
            ArrayTask::ApplyDelta => vec![[groups, 2 * blocks / TEAMS as u32], [groups, 1]],
            _ => vec![[groups, 1]],
        }
    }

    /// Counts the workgroups of a job with this many groups of blocks, over all steps.
    pub fn workgroups_of_job(self, groups: u64) -> u32 {
        self.grids(1, groups as u32).iter().map(|[width, height]| width * height).sum()
    }

    /// Whether a step's time grows with the number of elements.
    pub fn touches_elements(self, step: usize) -> bool {
        !matches!((self.task, step), (ArrayTask::Encode, 1 | 3) | (ArrayTask::EncodeDelta, 2))
    }

    /// Gives the plain bytes in a group, which is what one column of the grid takes.
    pub fn group_bytes(self) -> u64 {
        match self.task {
            ArrayTask::EncodeDelta | ArrayTask::ApplyDelta => {
                DELTA_LANES * (BLOCK_UNITS * self.element_bytes) as u64
            }
            ArrayTask::Checksum => TEAMS * 4 * CHECKSUM_PIECE_WORDS,
            ArrayTask::Hash => LANES * 1024,
            _ => GROUP_BLOCKS * (BLOCK_ELEMENTS * self.element_bytes) as u64,
        }
    }

    /// Gives the bytes that a group counts for in a pass.
    pub fn weighed_group_bytes(self) -> u64 {
        let is_delta = matches!(self.task, ArrayTask::EncodeDelta | ArrayTask::ApplyDelta);
        self.group_bytes() * if is_delta { DELTA_SLOWDOWN } else { 1 }
    }

    pub fn library(self) -> (Library, &'static [&'static str]) {
        let mut library = match self.task {
            ArrayTask::EncodeDelta | ArrayTask::ApplyDelta => {
                with_job::<DeltaJob>(delta::wgsl::library(self.element_bytes))
            }
            ArrayTask::Checksum | ArrayTask::Hash => with_job::<DigestJob>(Library::default()),
            ArrayTask::Encode => with_job::<EncodeJob>(self.rans_library()),
            _ => with_job::<ReadJob>(self.rans_library()),
        };
        for (name, value) in [
            ("LANES", LANES as u32),
            ("GROUP_BLOCKS", GROUP_BLOCKS as u32),
            ("TEAM", TEAM),
            ("TEAMS", TEAMS as u32),
            ("BAD_HEADER", BAD_HEADER),
            ("BAD_ROW", BAD_ROW),
            ("BAD_BLOCK", BAD_BLOCK),
            ("LATE_FAULT", LATE_FAULT),
            ("RECORD_HEAD_WORDS", RECORD_HEAD_WORDS as u32),
            ("BLOCK_RECORD_WORDS", BLOCK_RECORD_WORDS as u32),
            ("DELTA_LANES", DELTA_LANES as u32),
            ("DELTA_RECORD_WORDS", DELTA_RECORD_WORDS as u32),
            ("CHECKSUM_PIECE_WORDS", CHECKSUM_PIECE_WORDS as u32),
        ] {
            library.number(name, value);
        }
        add_files!(
            library,
            "../../shaders/array/",
            ["plan.wgsl", "crc.wgsl", "digest.wgsl", "checksum.wgsl", "hash.wgsl"]
        );
        let roots: &[_] = match self.task {
            ArrayTask::DecodeVectors | ArrayTask::DecodeBytes => &["decode.wgsl"],
            ArrayTask::Verify => &["verify.wgsl"],
            ArrayTask::Encode => {
                &["encode_model.wgsl", "encode_streams.wgsl", "encode_output.wgsl"]
            }
            ArrayTask::EncodeDelta => &["choose.wgsl", "lists.wgsl", "frame.wgsl"],
            ArrayTask::ApplyDelta => &["apply.wgsl"],
            ArrayTask::Checksum => &["checksum.wgsl"],
            ArrayTask::Hash => &["hash.wgsl"],
        };
        (library, roots)
    }

    fn rans_library(self) -> Library {
        let mut library = rans::wgsl::library(self.element_bytes);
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
                "read.wgsl",
                "decode.wgsl",
                "verify.wgsl",
                "encode.wgsl",
                "encode_model.wgsl",
                "encode_streams.wgsl",
                "encode_output.wgsl"
            ]
        );
        library
    }
}

/// Adds the structure that `plan.wgsl` knows as `ArrayJob`.
fn with_job<T: SharedStruct>(mut library: Library) -> Library {
    library.structure::<T>();
    library.define("ArrayJob", format!("// #use {0}\nalias ArrayJob = {0};\n", T::NAME));
    library
}
