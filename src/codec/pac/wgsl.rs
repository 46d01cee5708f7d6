//! The shader's parts, and the layout of its buffers.

use super::contexts::{CONTEXTS, HISTORY};
use super::counts::{COPY_LENGTH, MAX_COUNT};
use super::matches::{MATCHES, MAX_LENGTH, ORDERS};
use super::network::*;
use super::syntax::{CodedBlock, Shape};
use crate::codec::wgsl::{Library, add_files, shared_struct};

/// A workgroup has this many teams of 16 invocations. A block has at least as many streams.
const TEAMS: usize = 4;
/// A team of `commit` updates this many rows of the network.
const PACKED_ROWS: usize = 4;
/// This is the size of the shader's `Stream`.
const STREAM_BYTES: usize = 464;

shared_struct! {
    /// The shader's uniform. Some drivers need its size to be a multiple of 16 bytes.
    struct Job {
        bytes,
        stride,
        sample_bytes,
        stream_bits,
        table_bits,
        steps,
        is_decoding,
        /// Each workgroup adds this to a sum when it has finished.
        token,
    }
}

/// These are the entry points, which each step runs in turn.
pub(crate) const STEPS: &[&str] = &["predict", "commit"];

pub(crate) fn library() -> (Library, &'static [&'static str]) {
    let mut library = Library::default();
    add_files!(
        library,
        "shaders/",
        [
            "commit.wgsl",
            "contexts.wgsl",
            "learn.wgsl",
            "matches.wgsl",
            "model.wgsl",
            "network.wgsl",
            "predict.wgsl",
            "range.wgsl",
            "sources.wgsl",
        ]
    );
    for (name, value) in [
        ("CONTEXTS", CONTEXTS),
        ("COPY_LENGTH", COPY_LENGTH as usize),
        ("EMBEDDINGS", EMBEDDINGS),
        ("HEAD_BIASES", HEAD_BIASES),
        ("HEAD_WEIGHTS", HEAD_WEIGHTS),
        ("HIDDEN_BIASES", HIDDEN_BIASES),
        ("HIDDEN_WEIGHTS", HIDDEN_WEIGHTS),
        ("HISTORY", HISTORY),
        ("LEARNERS", LEARNERS),
        ("MASK", MASK),
        ("MATCHES", MATCHES),
        ("MAX_COUNT", MAX_COUNT.into()),
        ("MAX_HIDDEN_ERROR", MAX_HIDDEN_ERROR as usize),
        ("MAX_INPUT_ERROR", MAX_INPUT_ERROR as usize),
        ("MAX_LENGTH", MAX_LENGTH as usize),
        ("MAX_PARAMETER", MAX_PARAMETER as usize),
        ("ROWS", ROWS),
        ("SOURCES", SOURCES),
        ("TEAMS", TEAMS),
        ("WINDOW", WINDOW),
    ] {
        library.number(name, value as u32);
    }
    library.define(
        "ORDERS",
        format!("const ORDERS = vec3<u32>({}, {}, {});\n", ORDERS[0], ORDERS[1], ORDERS[2]),
    );
    library.structure::<Job>();
    (library, &["predict.wgsl", "commit.wgsl"])
}

/// Gives the number of workgroups for each of the [`STEPS`].
pub(crate) fn workgroups(shape: &Shape) -> [u32; 2] {
    [shape.streams(), shape.streams() + ROWS / PACKED_ROWS].map(|teams| (teams / TEAMS) as u32)
}

/// Gives the sizes in bytes of the buffers that start as zeros: `slots`, `claims`, `pointers`, `streams` and `sums`.
pub(crate) fn zeroed_buffers(shape: &Shape) -> [usize; 5] {
    let slots = 1 << shape.table_bits;
    [16 * slots, 4 * slots, 16 * slots, STREAM_BYTES * shape.streams(), 4 * (16 * ROWS + 1)]
}

/// Gives the first content of the buffer `network`.
pub(crate) fn first_network() -> Vec<i32> {
    let parameters = first_parameters();
    let pack = |rows: &[Row; PACKED_ROWS]| -> Row {
        std::array::from_fn(|column| {
            i32::from_le_bytes(rows.map(|row| weight_of(row[column]) as u8))
        })
    };
    let weights: Vec<_> = parameters.as_chunks().0.iter().map(pack).collect();
    [parameters.as_flattened(), &[0; 16 * ROWS], weights.as_flattened(), &[0; 2]].concat()
}

/// The buffer `coded` starts with two words for each stream: the number of the word at which its code starts, and the
/// code's size in bytes. A stream that is not coded starts at word 0. The codes have the first byte of each word on top.
pub(crate) fn codes_to_decode(block: &CodedBlock) -> Vec<u32> {
    let mut words = vec![0; 2 * block.shape.streams()];
    for stream in 0..block.shape.streams() {
        let Some(code) = block.code_of(stream) else { continue };
        (words[2 * stream], words[2 * stream + 1]) = (words.len() as u32, code.len() as u32);
        let word_of = |bytes: &[u8]| {
            (0..4).fold(0, |word, at| word << 8 | u32::from(*bytes.get(at).unwrap_or(&0)))
        };
        words.extend(code.chunks(4).map(word_of));
    }
    words
}

/// Gives the first words of the buffer `coded` for an encoder, and the buffer's size in bytes. A stream has room for as many
/// bytes as it has steps, and for one word more.
pub(crate) fn room_to_encode(shape: &Shape) -> (Vec<u32>, usize) {
    let start_of = |stream| 2 * shape.streams() + stream * (shape.steps() / 4 + 1);
    let words = (0..shape.streams()).flat_map(|stream| [start_of(stream) as u32, 0]);
    (words.collect(), 4 * start_of(shape.streams()))
}

/// Gives each stream's code from the encoder's buffer `coded`. One that outgrew its room is cut off there.
pub(crate) fn encoded_streams(shape: &Shape, coded: &[u8]) -> Vec<Vec<u8>> {
    let (heads, rooms) = coded.split_at(8 * shape.streams());
    let code_of = |(head, room): (&[u8], &[u8])| {
        let size = (crate::bytes::word_at(head, 4) as usize).min(shape.steps());
        (0..size).map(|at| room[at ^ 3]).collect()
    };
    heads.chunks(8).zip(rooms.chunks(shape.steps() + 4)).map(code_of).collect()
}
