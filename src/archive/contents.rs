//! An archive's verified directory, and the place of each array that it lists.

use super::base::{Base, BaseRange};
use super::directory::{ArrayEntry, Coder, Directory, FOOTER_BYTES, HEADER_BYTES, Part};
use super::json::damaged;
use super::names::Names;
use super::stream::{cannot, read_at};
use super::survey::dtype_named;
use crate::bytes::{long_at, word_at};
use crate::error::{Error, ErrorKind, Result};
use crate::limits::Limits;
use crate::magic::FileKind;
use crate::memory::check_available;
use crate::tensor::DType;
use blake3::{Hash, Hasher};
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

pub(super) struct Contents {
    pub version: u8,
    /// Its tensors have the names by which a user finds them.
    pub directory: Directory,
    pub names: Names,
    places: Vec<PartPlace>,
    /// This has each array's place, counted over all parts.
    arrays: Vec<ArrayPlace>,
}

pub(super) struct ArrayPlace {
    /// The array starts at this byte of its part.
    offset: u64,
    /// These bytes of the archive hold it. A copy has those of its original, and a learned array those of its block.
    coded: Range<u64>,
    in_block: InBlock,
}

/// Where a learned array lies.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct InBlock {
    /// It starts at this byte of its block.
    pub offset: u64,
    /// The block's arrays have this many decoded bytes in all.
    pub block_bytes: u64,
    pub is_tensor: bool,
}

struct PartPlace {
    first_array: usize,
    /// This is the last of its own arrays that needs the base.
    last_based: Option<usize>,
    /// In a folder, the part belongs to the member with this number.
    member: Option<usize>,
    /// A tensor has these names within its file.
    names: Vec<String>,
    /// Whether it is no tensor, and its file's only part.
    is_whole_file: bool,
}

/// One array, with all that is needed to decode it.
#[derive(Clone, Debug)]
pub struct StoredArray {
    pub(super) part: usize,
    /// The array starts at this byte of its part.
    pub offset: u64,
    /// The directory lists this.
    pub entry: ArrayEntry,
    /// These bytes of the archive hold it.
    pub coded: Range<u64>,
    /// This crate's writer codes it as this type. Only the coded bytes tell for sure.
    pub likely_type: DType,
    /// Decoding needs these bytes of the base.
    pub base: Option<BaseRange>,
    pub(super) in_block: InBlock,
    /// It is set for the last array of its part that needs the base.
    completes_hash: bool,
}

impl StoredArray {
    pub(super) fn read_coded(&self, archive: &mut (impl Read + Seek)) -> Result<Vec<u8>> {
        read_at(archive, self.coded.start, self.coded.end - self.coded.start)
    }
}

impl Contents {
    pub fn read(reader: &mut (impl Read + Seek), limits: &Limits) -> Result<Self> {
        let length =
            reader.seek(SeekFrom::End(0)).map_err(cannot("seek to the archive's directory"))?;
        let header = read_at(reader, 0, length.min(HEADER_BYTES))?;
        let cut_short = || Error::corrupt("the archive is truncated, or its end is damaged");
        let version = FileKind::Archive.version_of(&header)?.ok_or_else(cut_short)?;
        if !(1..=2).contains(&version) {
            return Err(Error::unknown(format_args!("format version {version}")));
        }
        let body_bytes = length.checked_sub(HEADER_BYTES + FOOTER_BYTES).ok_or_else(cut_short)?;
        if header[5..] != [0; 3] {
            return Err(Error::corrupt("the archive's header is damaged"));
        }
        let footer = read_at(reader, length - FOOTER_BYTES, FOOTER_BYTES)?;
        let text_bytes = long_at(&footer, 0);
        if !footer.ends_with(&FileKind::Archive.magic()) || text_bytes > body_bytes {
            return Err(cut_short());
        }
        limits.check_metadata(text_bytes)?;
        let text_at = length - FOOTER_BYTES - text_bytes;
        let text = read_at(reader, text_at, text_bytes)?;
        if crc32fast::hash(&text) != word_at(&footer, 8) {
            return Err(Error::corrupt("checksum mismatch in the archive's directory"));
        }
        check_available(Directory::memory_to_parse(&text))?;
        let directory = Directory::parse(&text, version)?;
        limits.check_metadata(directory.name_bytes())?;
        let arrays = place_arrays(&directory, text_at)?;
        let mut contents =
            Self { version, directory, names: Names::default(), places: Vec::new(), arrays };
        contents.name_parts()?;
        Ok(contents)
    }

    fn name_parts(&mut self) -> Result<()> {
        let Directory { members, parts, .. } = &mut self.directory;
        let mut owners = members
            .iter()
            .enumerate()
            .flat_map(|(number, member)| std::iter::repeat_n(number, member.parts));
        let (mut first_array, count) = (0, parts.len());
        for (number, part) in parts.iter().enumerate() {
            let member = owners.next();
            let file = member.map(|member| &members[member].path[..]);
            let names: Vec<_> =
                part.tensor.iter().flat_map(|tensor| tensor.names().cloned()).collect();
            // In a folder, odd names of files may give two tensors the same full name. The first then has it.
            if names.iter().filter(|name| !self.names.insert(file, name, number)).count() > 0
                && file.is_none()
            {
                return Err(damaged());
            }
            let is_whole_file =
                names.is_empty() && member.map_or(count, |member| members[member].parts) == 1;
            let last_based = part.arrays.iter().rposition(|entry| entry.coder.needs_base());
            self.places.push(PartPlace { first_array, last_based, member, names, is_whole_file });
            first_array += part.arrays.len();
        }
        for (tensor, place) in parts
            .iter_mut()
            .zip(&self.places)
            .filter_map(|(part, place)| Some((part.tensor.as_mut()?, place)))
        {
            let file = place.member.map(|member| &members[member].path[..]);
            for name in std::iter::once(&mut tensor.name).chain(&mut tensor.aliases) {
                *name = self.names.shortest(file, name);
            }
        }
        Ok(())
    }

    /// Gives the path of a part's file if there is a folder, and the names that the part has within that file.
    pub fn names_of(&self, part: usize) -> (Option<&str>, &[String]) {
        let PartPlace { member, names, .. } = &self.places[part];
        (member.map(|member| &self.directory.members[member].path[..]), names)
    }

    /// Gives the base's name, and the hash of the hashes of all parts that need it.
    pub fn base(&self) -> Option<(&str, Hash)> {
        let mut hashes = self.directory.parts.iter().filter_map(|part| part.base).peekable();
        hashes.peek()?;
        let hash = hashes
            .fold(&mut Hasher::new(), |hasher, hash| hasher.update(hash.as_bytes()))
            .finalize();
        Some((self.directory.base_name.as_deref()?, hash))
    }

    /// Lists a part's arrays from the one that holds this byte on, without their places in the base.
    pub fn arrays_from(&self, part: usize, byte: u64) -> impl Iterator<Item = StoredArray> {
        let (Part { tensor, arrays, .. }, place) =
            (&self.directory.parts[part], &self.places[part]);
        let dtype = tensor.as_ref().map_or(DType::U8, |tensor| dtype_named(&tensor.type_name));
        let places = &self.arrays[place.first_array..][..arrays.len()];
        let first = if byte == 0 {
            0
        } else {
            places.partition_point(|place| place.offset <= byte).saturating_sub(1)
        };
        (first..arrays.len()).map(move |number| {
            let (entry, ArrayPlace { offset, coded, in_block }) = (arrays[number], &places[number]);
            let is_whole = entry.decoded_bytes.is_multiple_of(dtype.bytes() as u64);
            StoredArray {
                part,
                offset: *offset,
                entry,
                coded: coded.clone(),
                likely_type: if is_whole { dtype } else { DType::U8 },
                base: None,
                in_block: *in_block,
                completes_hash: place.last_based == Some(number),
            }
        })
    }

    /// Lists the parts' arrays. It fails if they need bytes that the base lacks.
    pub fn arrays(
        &self,
        parts: impl IntoIterator<Item = usize>,
        base: Option<&Base>,
    ) -> Result<Vec<StoredArray>> {
        parts
            .into_iter()
            .flat_map(|part| self.arrays_from(part, 0))
            .map(|array| self.find_base(array, base))
            .collect()
    }

    /// Gives an array its place in the base, if it needs one.
    pub fn find_base(&self, array: StoredArray, base: Option<&Base>) -> Result<StoredArray> {
        if !array.entry.coder.needs_base() {
            return Ok(array);
        }
        let base = base.ok_or_else(|| {
            Error::wrong_base(format!(
                "it holds changes from a base, which was not given: {}",
                self.base_in_words()
            ))
        })?;
        let (file, names) = self.names_of(array.part);
        let counterpart = match self.places[array.part].is_whole_file {
            true => base.whole_file(file),
            false => base.counterpart(file, names),
        };
        match counterpart.and_then(|run| base.range(run, array.offset, array.entry.decoded_bytes)) {
            None => Err(self.blame(
                &array,
                Some(base),
                Error::wrong_base("it is missing or shorter there"),
            )),
            base => Ok(StoredArray { base, ..array }),
        }
    }

    fn base_in_words(&self) -> String {
        match self.base().expect("some part needs it") {
            ("", hash) => format!("tensors in memory, with the hash {hash}"),
            (name, hash) => format!("{name:?}, with the hash {hash}"),
        }
    }

    /// Adds to an error which array it is about, or which base it wanted.
    pub fn blame(&self, array: &StoredArray, base: Option<&Base>, error: Error) -> Error {
        let tensor = self.directory.parts[array.part]
            .tensor
            .as_ref()
            .map(|tensor| format!("tensor {:?}", tensor.name));
        let part = tensor.or_else(|| Some(format!("file {:?}", self.names_of(array.part).0?)));
        if error.kind() == ErrorKind::WrongBase
            && let Some(base) = base
        {
            let error = error.within(part.unwrap_or_else(|| format!("from byte {}", array.offset)));
            return error.within(format_args!(
                "{base} is wrong; the archive was made against {}",
                self.base_in_words()
            ));
        }
        let part = part.map_or_else(String::new, |part| part + ", ");
        error.within(format_args!("{part}in the array at byte {}", array.coded.start))
    }

    /// Takes the hash of the base's bytes under each array that needs them, in order. `hasher` starts as new.
    pub fn check_base(&self, hasher: &mut Hasher, array: &StoredArray, hash: Hash) -> Result<()> {
        hasher.update(hash.as_bytes());
        if array.completes_hash
            && Some(std::mem::take(hasher).finalize()) != self.directory.parts[array.part].base
        {
            return Err(Error::wrong_base("its hash differs"));
        }
        Ok(())
    }
}

/// Gives each array's place. Together they must reach exactly to the directory, which starts at `end`.
pub(super) fn place_arrays(directory: &Directory, end: u64) -> Result<Vec<ArrayPlace>> {
    let entries: Vec<_> = directory.arrays().collect();
    let (mut places, mut at) = (Vec::<ArrayPlace>::with_capacity(entries.len()), HEADER_BYTES);
    // These are the numbers of the last learned array outside the tensors, and of the last one in the current tensor. A block
    // stays within one tensor or outside all, so that a tensor can be read without the others.
    let mut last_learned = [None; 2];
    // Each of these is a learned array's number, and that of the one before it in its block.
    let mut links = Vec::new();
    for part in &directory.parts {
        let (is_tensor, mut offset) = (part.tensor.is_some(), 0);
        last_learned[1] = None;
        for entry in &part.arrays {
            let last: &mut Option<usize> = &mut last_learned[usize::from(is_tensor)];
            let (coded, before) = match (entry.copy_of, *last) {
                (None, _) if !entry.continues_block() => (at..at + entry.coded_bytes, 0),
                (None, Some(last)) => {
                    links.push((places.len(), last));
                    (places[last].coded.clone(), places[last].in_block.block_bytes)
                }
                (Some(earlier), _)
                    if earlier < places.len()
                        && (entries[earlier].coder, entries[earlier].copy_of)
                            == (entry.coder, None) =>
                {
                    (places[earlier].coded.clone(), 0)
                }
                _ => return Err(damaged()),
            };
            if entry.coder == Coder::Learned {
                *last = Some(places.len());
            }
            // Until all are placed, `block_bytes` reaches only to the array's own end.
            let in_block =
                InBlock { offset: before, block_bytes: before + entry.decoded_bytes, is_tensor };
            places.push(ArrayPlace { offset, coded, in_block });
            (offset, at) = (offset + entry.decoded_bytes, at + entry.coded_bytes);
        }
    }
    for (later, earlier) in links.into_iter().rev() {
        places[earlier].in_block.block_bytes = places[later].in_block.block_bytes;
    }
    if at != end {
        return Err(Error::corrupt(format!(
            "the archive's arrays end at byte {end}, and should at {at}"
        )));
    }
    Ok(places)
}
