//! The directory at the end of an archive. It lists the parts of the original, and the arrays that hold each part.

use blake3::Hash;
use std::fmt;

/// The header holds the magic bytes, the version and three zeros.
pub(super) const HEADER_BYTES: u64 = 8;
/// The footer holds the directory's length, its checksum, and the magic bytes again.
pub(super) const FOOTER_BYTES: u64 = 16;

/// An alias takes a few bytes of the directory, but about this many in the tables that find a tensor by its name.
const ALIAS_BYTES: u64 = 256;

/// The kind of file that was compressed. It displays as its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// Any bytes.
    Raw,
    /// NumPy's `.npy`, whose one tensor has an empty name.
    Npy,
    /// A `.safetensors` file.
    Safetensors,
    /// NumPy's `.npz`.
    Npz,
    /// A file that `torch.save` wrote.
    Torch,
    /// A folder of any files.
    Folder,
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(["raw", "npy", "safetensors", "npz", "torch", "folder"][*self as usize])
    }
}

/// A tensor, as the original file describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tensor {
    /// The name that the original file gives it. If several files of a folder use that name, it is `FILE:NAME`, and for
    /// a `.npy` file in a folder it is `FILE`.
    pub name: String,
    /// Further names for the same tensor, which tied weights have in a `torch.save` file.
    pub aliases: Vec<String>,
    /// The element type as the original file spells it, such as `BF16` or `<f4`. A `torch.save` file gets the spelling of
    /// safetensors.
    pub type_name: String,
    /// The length of each dimension. The last one is contiguous in memory.
    pub shape: Vec<u64>,
    /// Whether the first dimension is the contiguous one instead, as a `.npy` file allows.
    pub fortran_order: bool,
    /// Its size in bytes when decoded.
    pub decoded_bytes: u64,
    /// Its size in bytes in the archive.
    pub coded_bytes: u64,
}

impl Tensor {
    pub(super) fn new(name: &str, type_name: &str, shape: Vec<u64>) -> Self {
        let (name, type_name, aliases) = (name.into(), type_name.into(), Vec::new());
        Self {
            name,
            aliases,
            type_name,
            shape,
            fortran_order: false,
            decoded_bytes: 0,
            coded_bytes: 0,
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.name).chain(&self.aliases)
    }
}

/// A file or a folder within a compressed folder.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// Its path, with slashes between the names. The compressed folder itself has the empty path.
    pub path: String,
    /// Whether it is a folder.
    pub is_folder: bool,
    /// These are its Unix permissions, if the system that compressed it had any.
    pub(super) mode: Option<u32>,
    /// It takes this many of the directory's parts, after those of the members before it.
    pub(super) parts: usize,
}

/// How an array's bytes are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coder {
    /// They are a coded array.
    Rans,
    /// They are a delta against the base.
    Delta,
    /// They equal the base's, and take no space.
    Base,
    /// They are a part of a learned block. The block's first array has all of its coded bytes.
    Learned,
}

impl Coder {
    /// Whether decoding needs the base's bytes.
    pub fn needs_base(self) -> bool {
        matches!(self, Self::Delta | Self::Base)
    }
}

/// What the directory says of one array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArrayEntry {
    /// Its size in the original.
    pub decoded_bytes: u64,
    /// Its size in the archive.
    pub coded_bytes: u64,
    /// The CRC-32 of the decoded bytes catches arrays that changed places, and a faulty decoder.
    pub checksum: u32,
    /// Version 1 has only `Rans`.
    pub coder: Coder,
    /// It takes no space, because it has the coded bytes of the earlier array with this number.
    pub copy_of: Option<usize>,
}

impl ArrayEntry {
    /// Whether it lies in the same learned block as an earlier array.
    pub(super) fn continues_block(&self) -> bool {
        self.coder == Coder::Learned && self.coded_bytes == 0
    }
}

/// A run of the original's bytes: either one tensor, or what lies between tensors.
pub(super) struct Part {
    pub tensor: Option<Tensor>,
    pub arrays: Vec<ArrayEntry>,
    /// If some arrays need the base, this is the hash of the hashes of the base's bytes under each of them.
    pub base: Option<Hash>,
}

impl Part {
    /// Whether all of its bytes are stored as coded arrays.
    pub fn is_rans(&self) -> bool {
        self.arrays.iter().all(|entry| entry.coder == Coder::Rans)
    }
}

pub(super) struct Directory {
    pub source: Source,
    pub is_complete: bool,
    /// This is the name that the base had, which serves only in messages.
    pub base_name: Option<String>,
    /// Only a folder has members.
    pub members: Vec<Member>,
    pub parts: Vec<Part>,
}

impl Directory {
    /// Bounds the bytes of memory that reading a directory takes, from the objects and the values in its text.
    pub fn memory_to_parse(text: &[u8]) -> usize {
        let count = |sign| text.iter().filter(|&&byte| byte == sign).count();
        count(b'{').saturating_mul(512).saturating_add(count(b',').saturating_mul(128))
    }

    /// Counts the bytes that the tensors' names take beyond the directory's text, which could be far more than that text.
    /// In a folder, each name repeats its file's path.
    pub fn name_bytes(&self) -> u64 {
        let paths = self
            .members
            .iter()
            .flat_map(|member| std::iter::repeat_n(member.path.len(), member.parts));
        let bytes_of = |(part, path): (&Part, usize)| {
            let aliases = part.tensor.as_ref().map_or(0, |tensor| tensor.aliases.len() as u64);
            path as u64 * (1 + aliases) + ALIAS_BYTES * aliases
        };
        self.parts.iter().zip(paths.chain(std::iter::repeat(0))).map(bytes_of).sum()
    }

    pub fn learned_bytes(&self) -> u64 {
        let learned = self.arrays().filter(|entry| entry.coder == Coder::Learned);
        learned.map(|entry| entry.decoded_bytes).sum()
    }

    pub fn arrays(&self) -> impl Iterator<Item = &ArrayEntry> {
        self.parts.iter().flat_map(|part| &part.arrays)
    }
}
