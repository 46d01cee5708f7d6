//! Opens an archive, and decodes its parts a batch of arrays at a time.

use super::directory::{ArrayEntry, Directory, FOOTER_BYTES, HEADER_BYTES, Source, Tensor};
use super::stream::{BATCH_BYTES, cannot};
use crate::bytes::word_at;
use crate::decoder::{Backend, Decoder};
use crate::error::{Error, Result};
use crate::magic::FileKind;
use crate::memory::zeroed_bytes;
use crate::tensor::{self, DType};
use rayon::prelude::*;
use std::borrow::Borrow;
use std::collections::HashMap;
use std::fmt;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;

/// A batch has at most this many arrays, because even a tiny one takes some memory to decode.
const BATCH_ARRAYS: usize = 4096;

/// An archive whose directory has been read and verified. It owns or borrows a [`Decoder`].
pub struct Archive<R, D = Decoder> {
    reader: R,
    decoder: D,
    version: u8,
    directory: Directory,
    /// These are the byte offsets at which each part starts, followed by the end of the last.
    starts: Vec<u64>,
    /// This maps a tensor's name to the index of its part.
    by_name: HashMap<String, usize>,
}

impl<R, D> fmt::Debug for Archive<R, D> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The reader is left out, because one in memory would print the whole archive.
        formatter
            .debug_struct("Archive")
            .field("version", &self.version)
            .field("source", &self.directory.source)
            .field("tensors", &self.by_name.len())
            .field("is_complete", &self.directory.is_complete)
            .finish_non_exhaustive()
    }
}

fn read_at(reader: &mut (impl Read + Seek), at: u64, length: u64) -> Result<Vec<u8>> {
    let mut bytes = zeroed_bytes(length as usize)?;
    reader
        .seek(SeekFrom::Start(at))
        .and_then(|_| reader.read_exact(&mut bytes))
        .map_err(cannot("read"))?;
    Ok(bytes)
}

impl<R: Read + Seek, D: Borrow<Decoder>> Archive<R, D> {
    /// Reads the directory. `decoder` will decode the arrays, and its limits apply.
    pub fn open(mut reader: R, decoder: D) -> Result<Self> {
        let length =
            reader.seek(SeekFrom::End(0)).map_err(cannot("seek to the archive's directory"))?;
        let header = read_at(&mut reader, 0, length.min(HEADER_BYTES))?;
        let cut_short = || Error::corrupt("the archive is truncated, or its end is damaged");
        let version = FileKind::Archive.version_of(&header)?.ok_or_else(cut_short)?;
        if version != 1 {
            return Err(Error::unknown(format_args!("format version {version}")));
        }
        let body_bytes = length.checked_sub(HEADER_BYTES + FOOTER_BYTES).ok_or_else(cut_short)?;
        if header[5..] != [0; 3] {
            return Err(Error::corrupt("the archive's header is damaged"));
        }
        let footer = read_at(&mut reader, length - FOOTER_BYTES, FOOTER_BYTES)?;
        let text_bytes = u64::from(word_at(&footer, 0)) | u64::from(word_at(&footer, 4)) << 32;
        if !footer.ends_with(&FileKind::Archive.magic()) || text_bytes > body_bytes {
            return Err(cut_short());
        }
        decoder.borrow().limits.check_metadata(text_bytes)?;
        let text_at = length - FOOTER_BYTES - text_bytes;
        let text = read_at(&mut reader, text_at, text_bytes)?;
        if crc32fast::hash(&text) != word_at(&footer, 8) {
            return Err(Error::corrupt("checksum mismatch in the archive's directory"));
        }
        let damaged = || Error::corrupt("the archive's directory is damaged");
        let directory = Directory::parse(&text).ok_or_else(damaged)?;
        let mut by_name = HashMap::new();
        let mut starts = vec![HEADER_BYTES];
        let mut end = HEADER_BYTES;
        for (number, part) in directory.parts.iter().enumerate() {
            if let Some(tensor) = &part.tensor
                && by_name.insert(tensor.name.clone(), number).is_some()
            {
                return Err(damaged());
            }
            end += part.arrays.iter().map(|entry| entry.coded_bytes).sum::<u64>();
            starts.push(end);
        }
        if end != text_at {
            return Err(Error::corrupt(format!(
                "the archive's arrays end at byte {text_at}, and should at {end}"
            )));
        }
        Ok(Self { reader, decoder, version, directory, starts, by_name })
    }

    /// The format version that the archive's header states.
    pub fn version(&self) -> u8 {
        self.version
    }

    /// The kind of file that was compressed.
    pub fn source(&self) -> Source {
        self.directory.source
    }

    /// The size of the original file in bytes.
    pub fn decoded_bytes(&self) -> u64 {
        self.directory.arrays().map(|entry| entry.decoded_bytes).sum()
    }

    /// The tensors, in the order that they have in the original file.
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.directory.parts.iter().filter_map(|part| part.tensor.as_ref())
    }

    /// Looks up a tensor by its name.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.directory.parts[*self.by_name.get(name)?].tensor.as_ref()
    }

    /// Whether [`Self::tensors`] lists every tensor of the original file. It is false if that file was
    /// truncated or its header was not understood. [`Self::decompress`] restores the file exactly either way.
    pub fn is_complete(&self) -> bool {
        self.directory.is_complete
    }

    /// Verifies everything, and writes the original file. If it fails, some output may have been written.
    pub fn decompress(&mut self, output: impl Write) -> Result<()> {
        self.write_parts(0..self.directory.parts.len(), output)
    }

    /// Returns the original file in memory. The decoder's limit on an array's size applies to the whole file.
    pub fn read_original(&mut self) -> Result<Vec<u8>> {
        let mut bytes =
            zeroed_bytes(self.decoder.borrow().limits.check_array(self.decoded_bytes())?)?;
        self.decompress(&mut bytes[..]).map(|()| bytes)
    }

    /// Verifies one tensor and writes its bytes, without reading the others. Damage in them has no effect.
    pub fn decompress_tensor(&mut self, name: &str, output: impl Write) -> Result<()> {
        let (part, _) = self.find(name)?;
        self.write_parts(part..part + 1, output)
    }

    /// Verifies one tensor and returns its bytes in memory.
    pub fn read_tensor(&mut self, name: &str) -> Result<Vec<u8>> {
        let (part, tensor) = self.find(name)?;
        let mut bytes =
            zeroed_bytes(self.decoder.borrow().limits.check_array(tensor.decoded_bytes)?)?;
        self.write_parts(part..part + 1, &mut bytes[..]).map(|()| bytes)
    }

    /// Returns a tensor still compressed, for example to keep it so on a GPU. This crate stores a tensor as
    /// one coded array for every 4 MiB, and decoding them in order gives its bytes. Their checksums are
    /// verified later, when they are decoded or uploaded.
    ///
    /// To read rows or ranges that may span two of the arrays, use [`Self::read_as_one_array`].
    pub fn read_coded(&mut self, name: &str) -> Result<Vec<Vec<u8>>> {
        let (part, tensor) = self.find(name)?;
        self.decoder.borrow().limits.check_array(tensor.decoded_bytes)?;
        let mut at = self.starts[part];
        let read = |entry: &ArrayEntry| {
            at += entry.coded_bytes;
            let coded = read_at(&mut self.reader, at - entry.coded_bytes, entry.coded_bytes)?;
            listed_type(entry, &coded).map(|_| coded)
        };
        let arrays: Result<_> = self.directory.parts[part].arrays.iter().map(read).collect();
        arrays.map_err(|error| error.within(format_args!("tensor {name:?}")))
    }

    /// Returns a tensor still compressed, as a single coded array. Use it for an embedding table, because
    /// `ArrayRead::rows` can look up rows only within one array.
    ///
    /// If the archive holds the tensor as several arrays, they are decoded, verified and joined, and the
    /// result is encoded again on the CPU.
    pub fn read_as_one_array(&mut self, name: &str) -> Result<Vec<u8>> {
        let (part, tensor) = self.find(name)?;
        let bytes = self.decoder.borrow().limits.check_array(tensor.decoded_bytes)?;
        if self.directory.parts[part].arrays.len() == 1 {
            return Ok(self.read_coded(name)?.remove(0));
        }
        let (mut raw, mut dtype) = (Vec::new(), None);
        crate::memory::reserve(&mut raw, bytes)?;
        self.for_each_array(part..part + 1, u64::MAX, |piece, piece_type| {
            raw.extend_from_slice(&piece);
            dtype.get_or_insert(piece_type);
            Ok(())
        })?;
        let dtype = dtype.filter(|dtype| bytes.is_multiple_of(dtype.bytes()));
        tensor::encode(&raw, dtype.unwrap_or(DType::U8))
    }

    /// Returns the bytes before the first tensor, which are the header of a `.safetensors` or `.npy` file.
    /// They are decoded on the CPU, and the decoder's limit on metadata applies to them.
    pub fn read_header(&mut self) -> Result<Vec<u8>> {
        let parts = self.directory.parts.iter().take_while(|part| part.tensor.is_none());
        let entries: Vec<_> = parts.flat_map(|part| &part.arrays).collect();
        let length = entries.iter().map(|entry| entry.decoded_bytes).sum();
        self.decoder.borrow().limits.check_metadata(length)?;
        let decoder = Decoder::new(Backend::Cpu)?;
        let mut at = HEADER_BYTES;
        let mut header = Vec::new();
        for entry in entries {
            let coded = read_at(&mut self.reader, at, entry.coded_bytes)?;
            let array = decode(&decoder, vec![(entry, &coded)]).remove(0);
            header.extend(array.map_err(|error| error.within("the original's header"))?.0);
            at += entry.coded_bytes;
        }
        Ok(header)
    }

    fn find(&self, name: &str) -> Result<(usize, &Tensor)> {
        let found = self.by_name.get(name).copied().zip(self.tensor(name));
        found.ok_or_else(|| Error::invalid(format!("there is no tensor {name:?}")))
    }

    fn write_parts(&mut self, parts: Range<usize>, mut output: impl Write) -> Result<()> {
        self.for_each_array(parts, u64::MAX, |raw, _| {
            output.write_all(&raw).map_err(cannot("write"))
        })?;
        output.flush().map_err(cannot("write"))
    }

    /// Decodes whole batches of arrays from the start of the file, until they hold at least `bytes`.
    #[cfg(feature = "cli")]
    pub(crate) fn first_arrays(&mut self, bytes: u64) -> Result<Vec<(Vec<u8>, DType)>> {
        let mut arrays = Vec::new();
        let keep = |raw, dtype| {
            arrays.push((raw, dtype));
            Ok(())
        };
        self.for_each_array(0..self.directory.parts.len(), bytes, keep).map(|()| arrays)
    }

    /// Decodes the parts' arrays and passes each to `take`, in order. It stops early after the batch
    /// that brings the total to `enough_bytes`.
    fn for_each_array(
        &mut self,
        parts: Range<usize>,
        enough_bytes: u64,
        mut take: impl FnMut(Vec<u8>, DType) -> Result<()>,
    ) -> Result<()> {
        let (mut at, mut total) = (self.starts[parts.start], 0);
        let parts = self.directory.parts[parts].iter();
        let mut entries =
            parts.flat_map(|part| part.arrays.iter().map(move |entry| (part, entry))).peekable();
        while entries.peek().is_some() && total < enough_bytes {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while let Some((part, entry)) =
                entries.next_if(|_| bytes < BATCH_BYTES && batch.len() < BATCH_ARRAYS)
            {
                batch.push((part, entry, at, read_at(&mut self.reader, at, entry.coded_bytes)?));
                at += entry.coded_bytes;
                bytes += entry.coded_bytes.max(entry.decoded_bytes);
            }
            let arrays = decode(
                self.decoder.borrow(),
                batch.iter().map(|(_, entry, _, coded)| (*entry, &coded[..])).collect(),
            );
            for (array, (part, _, at, _)) in arrays.into_iter().zip(batch) {
                let (raw, dtype) = array.map_err(|error| match &part.tensor {
                    Some(Tensor { name, .. }) => {
                        error.within(format_args!("tensor {name:?}, in the array at byte {at}"))
                    }
                    None => error.within(format_args!("in the array at byte {at}")),
                })?;
                total += raw.len() as u64;
                take(raw, dtype)?;
            }
        }
        Ok(())
    }
}

fn mismatch() -> Error {
    Error::corrupt("it is not what the directory lists")
}

/// Returns an array's element type, after checking its size against the directory. Memory was budgeted
/// from the directory, so an array that claims another size must not be decoded.
fn listed_type(entry: &ArrayEntry, coded: &[u8]) -> Result<DType> {
    let info = tensor::info(coded)?;
    if info.decoded_bytes() != entry.decoded_bytes {
        return Err(mismatch());
    }
    Ok(info.dtype)
}

fn decode(decoder: &Decoder, batch: Vec<(&ArrayEntry, &[u8])>) -> Vec<Result<(Vec<u8>, DType)>> {
    let dtypes: Vec<_> = batch.iter().map(|(entry, coded)| listed_type(entry, coded)).collect();
    let valid =
        batch.iter().zip(&dtypes).map(|(array, dtype)| if dtype.is_ok() { array.1 } else { &[] });
    let decoded = decoder.decode_arrays(&valid.collect::<Vec<_>>());
    (decoded, dtypes, batch)
        .into_par_iter()
        .map(|(raw, dtype, (entry, _))| {
            let (dtype, raw) = (dtype?, raw?);
            if crc32fast::hash(&raw) != entry.checksum {
                return Err(mismatch());
            }
            Ok((raw, dtype))
        })
        .collect()
}
