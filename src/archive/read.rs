//! Opens an archive, and decodes its parts.

use super::base::Base;
use super::coder::listed_type;
use super::contents::{Contents, StoredArray};
use super::directory::{ArrayEntry, Coder, Member, Source, Tensor};
use super::folder::FolderWriter;
use super::job::State;
use super::ledger::ARRAY_BYTES;
use super::recent_blocks::RecentBlocks;
use super::stream::{Buffers, cannot};
use crate::codec::delta::syntax::CodedDelta;
use crate::decoder::{Backend, Decoder};
use crate::error::{Error, Result};
use crate::memory::zeroed_bytes;
use crate::options::Listener;
use crate::tensor::{self, DType};
use blake3::{Hash, Hasher};
use std::borrow::Borrow;
use std::cell::RefCell;
use std::fmt;
use std::io::{Read, Seek, Write};
use std::ops::ControlFlow;
use std::path::Path;

/// An archive whose directory has been read and verified. It owns or borrows a [`Decoder`].
pub struct Archive<R, D = Decoder> {
    reader: R,
    decoder: D,
    state: State,
}

impl<R, D> fmt::Debug for Archive<R, D> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let directory = &self.state.contents.directory;
        // The reader is left out, because one in memory would print the whole archive.
        formatter
            .debug_struct("Archive")
            .field("version", &self.state.contents.version)
            .field("source", &directory.source)
            .field("tensors", &directory.parts.iter().filter(|part| part.tensor.is_some()).count())
            .field("is_complete", &directory.is_complete)
            .finish_non_exhaustive()
    }
}

impl<R: Read + Seek, D: Borrow<Decoder>> Archive<R, D> {
    /// Reads the directory. `decoder` will decode the arrays, and its limits apply.
    pub fn open(mut reader: R, decoder: D) -> Result<Self> {
        let contents = Contents::read(&mut reader, &decoder.borrow().limits)?;
        let state =
            State { contents, base: None, blocks: RecentBlocks::for_one_reader(), listener: None };
        Ok(Self { reader, decoder, state })
    }

    /// Gives an archive of changes the base that it was made against. Each tensor that is then read is first compared
    /// with the hash of its base, and fails with [`ErrorKind::WrongBase`](crate::ErrorKind::WrongBase) if that differs.
    #[must_use]
    pub fn with_base(mut self, base: &Base) -> Self {
        self.state.base = Some(base.clone());
        self
    }

    /// Sets a function that gets the number of bytes that were decoded since its last call. Returning `Break` stops the
    /// work with [`ErrorKind::Stopped`](crate::ErrorKind::Stopped).
    pub fn set_progress(
        &mut self,
        listener: impl Fn(u64) -> ControlFlow<()> + Send + Sync + 'static,
    ) {
        self.state.listener = Some(Listener::new(listener));
    }

    /// If the archive needs a base, this gives the name that the base had, and a BLAKE3 hash of the bytes that are needed
    /// from it. The hash is in hexadecimal.
    pub fn needed_base(&self) -> Option<(&str, String)> {
        self.state.contents.base().map(|(name, hash)| (name, hash.to_string()))
    }

    /// The format version that the archive's header states.
    pub fn version(&self) -> u8 {
        self.state.contents.version
    }

    /// The kind of file that was compressed.
    pub fn source(&self) -> Source {
        self.state.contents.directory.source
    }

    /// The size of the original in bytes.
    pub fn decoded_bytes(&self) -> u64 {
        self.state.contents.directory.arrays().map(|entry| entry.decoded_bytes).sum()
    }

    /// The files and folders of a compressed folder, each folder before what it holds. A compressed file has none.
    pub fn members(&self) -> &[Member] {
        &self.state.contents.directory.members
    }

    /// The tensors, in the order that they have in the original.
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.state.contents.directory.parts.iter().filter_map(|part| part.tensor.as_ref())
    }

    /// Looks up a tensor by its name or an alias. In a folder, `FILE:NAME` is a name too.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.find(name).ok().map(|(_, tensor)| tensor)
    }

    /// Whether [`Self::tensors`] lists every tensor of the original. It is false if a file was truncated or its header
    /// was not understood. The original is restored exactly either way.
    pub fn is_complete(&self) -> bool {
        self.state.contents.directory.is_complete
    }

    /// Verifies everything, and writes the original file. If it fails, some output may have been written.
    ///
    /// For a folder it writes the files back to back; [`Self::decompress_folder`] restores them.
    pub fn decompress(&mut self, output: impl Write) -> Result<()> {
        self.write_parts(0..self.state.contents.directory.parts.len(), output)
    }

    /// Restores a compressed folder as `path`, which must not exist. The folder appears whole or not at all.
    pub fn decompress_folder(&mut self, path: impl AsRef<Path>) -> Result<()> {
        if self.source() != Source::Folder {
            return Err(Error::invalid("it holds a file, not a folder"));
        }
        let arrays = self
            .state
            .contents
            .arrays(0..self.state.contents.directory.parts.len(), self.state.base.as_ref())?;
        let members = self.members().to_vec();
        let mut folder = FolderWriter::new(path.as_ref(), &members)?;
        self.for_each_array(&arrays, |array, raw| folder.write(array.part, raw))?;
        folder.finish()
    }

    /// Verifies everything, and writes nothing. If the archive needs a base that was not given, it verifies the changes
    /// themselves, but not what they would give.
    pub fn verify(&mut self) -> Result<()> {
        if self.state.base.is_some() {
            return self.decompress(std::io::sink());
        }
        let all = (0..self.state.contents.directory.parts.len())
            .flat_map(|part| self.state.contents.arrays_from(part, 0));
        let (changes, others): (Vec<_>, Vec<_>) =
            all.partition(|array| array.entry.coder.needs_base());
        for array in changes.iter().filter(|array| array.entry.coder == Coder::Delta) {
            let verified = CodedDelta::parse(&array.read_coded(&mut self.reader)?)
                .and_then(|delta| delta.verify());
            verified.map_err(|error| self.state.contents.blame(array, None, error))?;
        }
        self.for_each_array(&others, |_, _| Ok(()))
    }

    /// Returns the original file in memory. The decoder's limit on an array's size applies to the whole file.
    pub fn read_original(&mut self) -> Result<Vec<u8>> {
        let mut bytes =
            zeroed_bytes(self.decoder.borrow().limits.check_array(self.decoded_bytes())?)?;
        let arrays = self
            .state
            .contents
            .arrays(0..self.state.contents.directory.parts.len(), self.state.base.as_ref())?;
        self.decode_into(&arrays, [&mut bytes[..]]).map(|()| bytes)
    }

    /// Verifies one tensor and writes its bytes, without reading the others. Damage in them has no effect.
    pub fn decompress_tensor(&mut self, name: &str, output: impl Write) -> Result<()> {
        let (part, _) = self.find(name)?;
        self.write_parts(part..part + 1, output)
    }

    /// Verifies one tensor and returns its bytes in memory.
    pub fn read_tensor(&mut self, name: &str) -> Result<Vec<u8>> {
        let arrays = self.arrays_of(&[name])?.remove(0);
        let mut bytes = zeroed_bytes(self.find(name)?.1.decoded_bytes as usize)?;
        self.decode_into(&arrays, [&mut bytes[..]]).map(|()| bytes)
    }

    /// Returns a tensor still compressed, for example to keep it so on a GPU. This crate stores a tensor as
    /// one coded array for every 4 MiB, and decoding them in order gives its bytes. Their checksums are
    /// verified later, when they are decoded or uploaded. A tensor that needs the base, or lies in a learned block, is decoded, and encoded again.
    ///
    /// To read rows or ranges that may span two of the arrays, use [`Self::read_as_one_array`].
    pub fn read_coded(&mut self, name: &str) -> Result<Vec<Vec<u8>>> {
        let (part, tensor) = self.find(name)?;
        self.decoder.borrow().limits.check_array(tensor.decoded_bytes)?;
        if !self.state.contents.directory.parts[part].is_rans() {
            let (raw, dtype) = self.read_typed(name)?;
            return raw
                .chunks(ARRAY_BYTES as usize)
                .map(|piece| tensor::encode(piece, dtype))
                .collect();
        }
        let read = |array: StoredArray| {
            let coded = array.read_coded(&mut self.reader)?;
            listed_type(&array.entry, &coded).map(|_| coded)
        };
        let arrays: Result<_> = self.state.contents.arrays_from(part, 0).map(read).collect();
        arrays.map_err(|error| error.within(format_args!("tensor {name:?}")))
    }

    /// Returns a tensor still compressed, as a single coded array. Use it for an embedding table, because
    /// `ArrayRead::rows` can look up rows only within one array.
    ///
    /// If the archive holds the tensor as several arrays, they are decoded, verified and joined, and the
    /// result is encoded again on the CPU.
    pub fn read_as_one_array(&mut self, name: &str) -> Result<Vec<u8>> {
        let part = &self.state.contents.directory.parts[self.find(name)?.0];
        if part.arrays.len() == 1 && part.is_rans() {
            return Ok(self.read_coded(name)?.remove(0));
        }
        let (raw, dtype) = self.read_typed(name)?;
        tensor::encode(&raw, dtype)
    }

    /// Decodes a tensor, and gives the type that its first array is coded as.
    fn read_typed(&mut self, name: &str) -> Result<(Vec<u8>, DType)> {
        let (raw, first) = (
            self.read_tensor(name)?,
            self.state.contents.arrays_from(self.find(name)?.0, 0).next(),
        );
        let dtype = first.map(|array| self.type_of(&array)).transpose()?;
        let dtype = dtype.filter(|dtype| raw.len().is_multiple_of(dtype.bytes()));
        Ok((raw, dtype.unwrap_or(DType::U8)))
    }

    fn type_of(&mut self, array: &StoredArray) -> Result<DType> {
        if array.entry.coder != Coder::Rans {
            return Ok(array.likely_type);
        }
        listed_type(&array.entry, &array.read_coded(&mut self.reader)?)
    }

    fn find(&self, name: &str) -> Result<(usize, &Tensor)> {
        let part = self.state.contents.names.find(name).ok_or_else(|| {
            match self.state.contents.names.is_shared(name) {
                true => Error::invalid(format!(
                    "several files have a tensor {name:?}; name it as FILE:{name}"
                )),
                false => Error::invalid(format!("there is no tensor {name:?}")),
            }
        })?;
        Ok((
            part,
            self.state.contents.directory.parts[part]
                .tensor
                .as_ref()
                .expect("only tensors have names"),
        ))
    }

    fn write_parts(&mut self, parts: std::ops::Range<usize>, mut output: impl Write) -> Result<()> {
        let arrays = self.state.contents.arrays(parts, self.state.base.as_ref())?;
        self.for_each_array(&arrays, |_, raw| output.write_all(raw).map_err(cannot("write")))?;
        output.flush().map_err(cannot("write"))
    }

    /// Decodes arrays from the start of the file, until they hold at least `bytes`.
    #[cfg(feature = "cli")]
    pub(crate) fn first_arrays(&mut self, bytes: u64) -> Result<Vec<(Vec<u8>, DType)>> {
        let (mut arrays, mut total) = (Vec::new(), 0);
        for array in self
            .state
            .contents
            .arrays(0..self.state.contents.directory.parts.len(), self.state.base.as_ref())?
        {
            if total < bytes {
                let mut raw = zeroed_bytes(array.entry.decoded_bytes as usize)?;
                self.decode_into(std::slice::from_ref(&array), [&mut raw[..]])?;
                total += array.entry.decoded_bytes;
                arrays.push((raw, self.type_of(&array)?));
            }
        }
        Ok(arrays)
    }
}

/// These serve the command and the Python package. They are not part of the public API.
#[doc(hidden)]
impl<R: Read + Seek, D: Borrow<Decoder>> Archive<R, D> {
    /// How many of the original's bytes [learned mode](super::CompressMode::Learned) has coded. They are slow to decode.
    pub fn learned_bytes(&self) -> u64 {
        self.state.contents.directory.learned_bytes()
    }

    /// Returns the bytes before the first tensor, which are the header of a `.safetensors` or `.npy` file.
    /// They are decoded on the CPU, and the decoder's limit on metadata applies to them.
    pub fn read_header(&mut self) -> Result<Vec<u8>> {
        let parts = self
            .state
            .contents
            .directory
            .parts
            .iter()
            .take_while(|part| part.tensor.is_none())
            .count();
        let arrays = self.state.contents.arrays(0..parts, self.state.base.as_ref())?;
        let length = arrays.iter().map(|array| array.entry.decoded_bytes).sum();
        self.decoder.borrow().limits.check_metadata(length)?;
        // The limit on an array must not refuse the header's own arrays, but it still bounds a learned block's tables.
        let limits = self.decoder.borrow().limits;
        let limits = limits.max_array_bytes(limits.array_bytes.max(length));
        let (mut header, decoder) = (Vec::new(), Decoder::new(Backend::Cpu)?.with_limits(limits));
        let job = self.state.job(&decoder);
        let read = job.run(&mut self.reader, &arrays, zeroed_bytes, |_, raw| {
            header.extend(raw);
            Ok(())
        });
        read.map(|()| header).map_err(|error| error.within("the original's header"))
    }

    /// Decodes arrays straight into the outputs, which they fill exactly and in order.
    pub fn decode_into<'a>(
        &mut self,
        arrays: &[StoredArray],
        outputs: impl IntoIterator<Item = &'a mut [u8]>,
    ) -> Result<()> {
        let (mut outputs, mut rest) = (outputs.into_iter(), &mut [][..]);
        let next = |length| {
            while rest.len() < length {
                rest = outputs.next().expect("they have the arrays' sizes");
            }
            Ok(rest.split_off_mut(..length).expect("it is long enough"))
        };
        let job = self.state.job(self.decoder.borrow());
        job.run(&mut self.reader, arrays, next, |_, _| Ok(()))
    }

    /// Fills `raw` with the bytes of a learned array, which are not verified yet. `reader` is the archive again.
    pub fn read_learned(
        &self,
        mut reader: impl Read + Seek,
        array: &StoredArray,
        raw: &mut [u8],
    ) -> Result<()> {
        self.state.job(self.decoder.borrow()).fetch(&mut reader, array, raw).map(drop)
    }

    /// Gives what the directory says of each of a tensor's arrays.
    pub fn entries_of(&self, name: &str) -> Result<&[ArrayEntry]> {
        Ok(&self.state.contents.directory.parts[self.find(name)?.0].arrays)
    }

    /// Lists each tensor's arrays. It fails if a tensor exceeds the limits, or needs bytes that the base lacks.
    pub fn arrays_of(&self, names: &[impl AsRef<str>]) -> Result<Vec<Vec<StoredArray>>> {
        let list = |name: &str| {
            let (part, tensor) = self.find(name)?;
            self.decoder.borrow().limits.check_array(tensor.decoded_bytes)?;
            self.state.contents.arrays([part], self.state.base.as_ref())
        };
        names.iter().map(AsRef::as_ref).map(list).collect()
    }

    /// Decodes the arrays, which are those of whole parts, and passes each to `take` in order.
    pub fn for_each_array(
        &mut self,
        arrays: &[StoredArray],
        mut take: impl FnMut(&StoredArray, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let buffers = RefCell::new(Buffers::default());
        let job = self.state.job(self.decoder.borrow());
        job.run(
            &mut self.reader,
            arrays,
            |length| buffers.borrow_mut().take(length),
            |array, raw| take(array, &raw).map(|()| buffers.borrow_mut().give_back(raw)),
        )
    }

    /// Takes the outcome of each array that another decoder was given, in order: the hash of its base, or its error.
    /// `hasher` starts as new.
    pub fn conclude(
        &self,
        hasher: &mut Hasher,
        array: &StoredArray,
        outcome: Result<Option<Hash>>,
    ) -> Result<()> {
        self.state.job(self.decoder.borrow()).conclude(hasher, array, outcome)
    }
}
