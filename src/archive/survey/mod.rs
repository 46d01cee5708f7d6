//! Finds the tensors in a file.
//!
//! What is found only decides how the bytes are coded and named. Every byte of the file is kept, even if its
//! description of itself is wrong.

mod header;
mod pickle;
mod torch;
mod zip;

pub(crate) use header::recognise;

use super::directory::{Source, Tensor};
use crate::tensor::DType;
use std::io::{self, BufReader, Read, Seek};
use std::ops::Range;

/// This many bytes tell a file's kind. They reach past the name of a zip file's first member.
const HEAD_BYTES: u64 = 1024;

/// A tensor, and the range of the file that holds it.
pub(super) struct LocatedTensor {
    pub tensor: Tensor,
    pub bytes: Range<u64>,
}

/// What a file is made of.
pub(super) struct Survey {
    pub source: Source,
    /// They are in the file's order, and do not overlap.
    pub tensors: Vec<LocatedTensor>,
    /// This says why some tensors were not found.
    pub note: Option<String>,
}

impl Survey {
    pub const RAW: Self = Self { source: Source::Raw, tensors: Vec::new(), note: None };

    /// Reads a stream up to the end of its header, and adds those bytes to `head`.
    pub fn of_stream(input: &mut impl Read, head: &mut Vec<u8>) -> io::Result<Self> {
        input.take(HEAD_BYTES).read_to_end(head)?;
        if zip::starts_with_tensors(head) || torch::is_legacy(head) {
            let note = "its tensors can be found only in a file and not in a stream, so it is coded as plain bytes";
            return Ok(Self { note: Some(note.into()), ..Self::RAW });
        }
        let Some((source, text)) = recognise(head) else { return Ok(Self::RAW) };
        let found = header::find_tensors(source, text, input, head)?;
        Ok(Self::of(source, found.map_err(|why| format!("its {source} header {why}"))))
    }

    /// Reads what it needs of a file, and leaves it at any position.
    pub fn of_file(file: impl Read + Seek) -> io::Result<Self> {
        let (mut file, mut head) = (BufReader::new(file), Vec::new());
        file.rewind()?;
        (&mut file).take(HEAD_BYTES).read_to_end(&mut head)?;
        file.rewind()?;
        if head.starts_with(zip::MAGIC) {
            Ok(zip::survey(file, &head))
        } else if torch::is_legacy(&head) {
            Ok(Self::of(Source::Torch, torch::find_legacy_tensors(&mut file)))
        } else {
            Self::of_stream(&mut file, &mut Vec::new())
        }
    }

    /// Gives about the file's size. Without tensors, it could have any.
    pub fn expected_bytes(&self) -> u64 {
        self.tensors.last().map_or(u64::MAX, |last| last.bytes.end)
    }

    fn of(source: Source, found: Result<Vec<LocatedTensor>, String>) -> Self {
        let in_order = found.and_then(|mut tensors| {
            tensors.sort_by_key(|found| (found.bytes.start, found.bytes.end));
            let is_disjoint = tensors.is_sorted_by(|one, next| one.bytes.end <= next.bytes.start);
            let part = if source == Source::Safetensors { "header" } else { "layout" };
            is_disjoint.then_some(tensors).ok_or(format!("its {source} {part} is not valid"))
        });
        match in_order {
            Ok(tensors) => Self { source, tensors, note: None },
            Err(why) => Self {
                source,
                tensors: Vec::new(),
                note: Some(why + ", so it is coded as plain bytes"),
            },
        }
    }
}

/// Gives the type that a tensor is coded as, from the name that NumPy or safetensors has for its own type.
pub(super) fn dtype_named(type_name: &str) -> DType {
    match type_name {
        "<f2" => DType::F16,
        "<f4" | "<c8" | "C64" => DType::F32,
        "<f8" | "<c16" | "C128" => DType::F64,
        other => other.replace('_', "").parse().unwrap_or(DType::U8),
    }
}
