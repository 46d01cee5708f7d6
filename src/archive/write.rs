//! Compresses a stream, a batch of arrays at a time.

use super::directory::{ArrayEntry, Directory, Part, Source, Tensor};
use super::source::{LocatedTensor, find_tensors};
use super::stream::{BATCH_BYTES, cannot};
use crate::error::Result;
use crate::limits::Limits;
use crate::magic::FileKind;
use crate::tensor::{self, DType};
use rayon::prelude::*;
use std::io::{Read, Write};

/// The version of the format that is written.
const VERSION: u8 = 1;
/// A part is split into arrays of this size. Each has its own statistics, so the coding adapts when the
/// file's content changes.
const ARRAY_BYTES: u64 = 4 << 20;

/// How to compress. Compression is lossless whatever is chosen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CompressOptions {
    dtype: Option<DType>,
}

impl CompressOptions {
    /// Codes the whole input as elements of this type, and looks for no tensors in it. By default a
    /// `.npy` or `.safetensors` file is recognised by its content, and any other is coded as bytes.
    #[must_use]
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.dtype = Some(dtype);
        self
    }
}

/// What [`compress`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The number of bytes that it read.
    pub decoded_bytes: u64,
    /// The number of bytes that it wrote.
    pub coded_bytes: u64,
    /// Problems with the input's header or length. The archive still holds every byte of the input.
    pub notes: Vec<String>,
}

/// Compresses all of `input` to an archive, on the current [rayon](https://docs.rs/rayon) pool.
///
/// If it fails, the output is incomplete, and [`Archive::open`](super::Archive::open) refuses it.
pub fn compress(
    mut input: impl Read,
    output: impl Write,
    options: &CompressOptions,
) -> Result<Summary> {
    let mut head = Vec::new();
    let (source, found) = match options.dtype {
        Some(_) => (Source::Raw, Ok(Vec::new())),
        None => find_tensors(&mut input, &mut head).map_err(cannot("read"))?,
    };
    let mut writer = ArchiveWriter {
        input: head.chain(input),
        output,
        directory: Directory { source, is_complete: true, parts: Vec::new() },
        batch: Vec::new(),
        batch_bytes: 0,
        summary: Summary::default(),
    };
    writer.put(&[FileKind::Archive.magic(), [VERSION, 0, 0, 0]].concat())?;
    let found = found.unwrap_or_else(|why| {
        writer
            .summary
            .notes
            .push(format!("its {source} header {why}, so it is coded as plain bytes"));
        Vec::new()
    });
    for LocatedTensor { tensor, dtype, bytes } in found {
        writer.add_part(None, DType::U8, bytes.start - writer.summary.decoded_bytes)?;
        let name = tensor.name.clone();
        writer.add_part(Some(tensor), dtype, bytes.end - bytes.start)?;
        if writer.summary.decoded_bytes < bytes.end {
            writer.directory.parts.last_mut().expect("just added").tensor = None;
            writer
                .summary
                .notes
                .push(format!("it is cut short, before the end of the tensor {name:?}"));
            break;
        }
    }
    writer.add_part(None, options.dtype.unwrap_or(DType::U8), u64::MAX)?;
    writer.finish()
}

struct ArchiveWriter<R, W> {
    input: R,
    output: W,
    directory: Directory,
    /// These arrays wait to be coded. Each has its element type and the index of its part.
    batch: Vec<(Vec<u8>, DType, usize)>,
    batch_bytes: u64,
    summary: Summary,
}

impl<R: Read, W: Write> ArchiveWriter<R, W> {
    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.summary.coded_bytes += bytes.len() as u64;
        self.output.write_all(bytes).map_err(cannot("write"))
    }

    /// Reads the next `left` bytes of the input as one part, or fewer if the input ends sooner.
    fn add_part(&mut self, tensor: Option<Tensor>, dtype: DType, mut left: u64) -> Result<()> {
        let number = self.directory.parts.len();
        self.directory.parts.push(Part { tensor, arrays: Vec::new() });
        while left > 0 {
            let wanted = left.min(ARRAY_BYTES);
            let mut raw = Vec::new();
            crate::memory::reserve(&mut raw, wanted as usize)?;
            let length =
                (&mut self.input).take(wanted).read_to_end(&mut raw).map_err(cannot("read"))?
                    as u64;
            left = if length < wanted { 0 } else { left - length };
            self.summary.decoded_bytes += length;
            self.batch_bytes += length;
            let odd_bytes = raw.split_off(raw.len() / dtype.bytes() * dtype.bytes());
            let arrays = [(raw, dtype, number), (odd_bytes, DType::U8, number)];
            self.batch.extend(arrays.into_iter().filter(|array| !array.0.is_empty()));
            if self.batch_bytes >= BATCH_BYTES {
                self.write_batch()?;
            }
        }
        Ok(())
    }

    fn write_batch(&mut self) -> Result<()> {
        self.batch_bytes = 0;
        let encode = |(raw, dtype, part): (Vec<u8>, DType, usize)| {
            let (coded, checksum) = (tensor::encode(&raw, dtype)?, crc32fast::hash(&raw));
            let (decoded_bytes, coded_bytes) = (raw.len() as u64, coded.len() as u64);
            Ok((ArrayEntry { decoded_bytes, coded_bytes, checksum }, coded, part))
        };
        for (entry, coded, part) in
            self.batch.par_drain(..).map(encode).collect::<Result<Vec<_>>>()?
        {
            self.directory.parts[part].arrays.push(entry);
            self.put(&coded)?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Summary> {
        self.write_batch()?;
        self.directory.parts.retain(|part| part.tensor.is_some() || !part.arrays.is_empty());
        self.directory.is_complete = self.summary.notes.is_empty();
        let text = self.directory.into_json();
        // Whatever is written must open under the default limits.
        Limits::default().check_metadata(text.len() as u64)?;
        let length = (text.len() as u64).to_le_bytes();
        let checksum = crc32fast::hash(&text).to_le_bytes();
        let end = [&text[..], &length, &checksum, &FileKind::Archive.magic()].concat();
        self.summary.coded_bytes += end.len() as u64;
        self.output.write_all(&end).map_err(cannot("write"))?;
        self.output.flush().map_err(cannot("write"))?;
        Ok(self.summary)
    }
}
