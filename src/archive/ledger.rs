//! Cuts an original into arrays, and builds the directory from what they were coded to. It touches no tensor's bytes.

use super::base::{Base, BaseRange};
use super::coder::Encoded;
use super::contents::place_arrays;
use super::directory::{Directory, Member, Part, Source, Tensor};
use super::survey::{LocatedTensor, Survey, dtype_named};
use crate::error::Result;
use crate::limits::Limits;
use crate::magic::FileKind;
use crate::tensor::DType;
use blake3::{Hash, Hasher};
use std::collections::HashMap;

/// A part is split into arrays of this size. Each has its own statistics, so the coding adapts when the
/// file's content changes.
pub(super) const ARRAY_BYTES: u64 = 4 << 20;

/// In a folder, a smaller file without tensors is stored whole, so that editing the base's configuration files cannot spoil the archive.
const LEAST_BASED_FILE_BYTES: u64 = 64 << 10;

/// What [`compress`](super::compress) did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The number of bytes that it read.
    pub decoded_bytes: u64,
    /// The number of bytes that it wrote.
    pub coded_bytes: u64,
    /// What the user should know, such as problems with the input's header or length. The archive still holds every
    /// byte of the input.
    pub notes: Vec<String>,
    /// In learned mode, this names the processor that ran the model. If that is the CPU for want of a GPU, it says why.
    pub learned_on: Option<String>,
}

/// A part of a file, before it is read.
pub(super) struct Span {
    pub tensor: Option<Tensor>,
    dtype: DType,
    /// The last span of a file has `u64::MAX`, and takes whatever remains.
    pub bytes: u64,
    /// This is the number of its counterpart in the base.
    counterpart: Option<usize>,
}

/// One array to code.
#[derive(Clone, Debug)]
pub struct Cut {
    part: usize,
    is_tensor: bool,
    /// Its size, which is a whole number of elements.
    pub bytes: u64,
    /// It is coded as this type.
    pub dtype: DType,
    /// It may be coded against these bytes of the base.
    pub base: Option<BaseRange>,
    /// Whether the archive stores it only once if it repeats an earlier array.
    pub may_repeat: bool,
}

impl Cut {
    /// Gives the number of its part, if that is a tensor.
    pub(super) fn tensor(&self) -> Option<usize> {
        self.is_tensor.then_some(self.part)
    }
}

/// The directory of an archive that is being written. Arrays must be recorded in the order in which they were cut.
pub struct Ledger {
    version: u8,
    pub(super) directory: Directory,
    pub(super) summary: Summary,
    base: Option<Base>,
    /// This has the hashes of the base under the arrays of the part that was last recorded.
    base_hashes: Hasher,
    /// This many arrays have been recorded, and `written` finds the number of one by its identity.
    arrays: usize,
    written: HashMap<Hash, usize>,
}

impl Ledger {
    pub(super) fn new(source: Source, base: Option<&Base>, is_learned: bool) -> Self {
        Self {
            version: if source == Source::Folder || base.is_some() || is_learned { 2 } else { 1 },
            directory: Directory {
                source,
                is_complete: true,
                base_name: None,
                members: Vec::new(),
                parts: Vec::new(),
            },
            summary: Summary { coded_bytes: super::directory::HEADER_BYTES, ..Summary::default() },
            base: base.cloned(),
            base_hashes: Hasher::new(),
            arrays: 0,
            written: HashMap::new(),
        }
    }

    /// Cuts up a file whose length is known, for a coder that has the file elsewhere. `header` has at least its header.
    pub fn plan(mut header: &[u8], length: u64, base: Option<&Base>) -> Result<(Self, Vec<Cut>)> {
        let survey = Survey::of_stream(&mut header, &mut Vec::new())
            .map_err(super::stream::cannot("read"))?;
        let (mut ledger, mut cuts, mut left) =
            (Self::new(survey.source, base, false), Vec::new(), length);
        for span in ledger.spans(None, survey, DType::U8) {
            let bytes = span.bytes.min(left);
            ledger.open_part(&span);
            for offset in (0..bytes).step_by(ARRAY_BYTES as usize) {
                cuts.extend(ledger.cut(&span, offset, ARRAY_BYTES.min(bytes - offset)));
            }
            ledger.close_part(&span, bytes, bytes < span.bytes);
            left -= bytes;
        }
        Ok((ledger, cuts))
    }

    /// Gives the first bytes of the archive.
    pub fn header(&self) -> Vec<u8> {
        [FileKind::Archive.magic(), [self.version, 0, 0, 0]].concat()
    }

    /// Says why some of a file's tensors are not listed.
    pub(super) fn note_flaw(&mut self, file: Option<&str>, note: String) {
        self.directory.is_complete = false;
        self.summary.notes.push(file.map_or_else(String::new, |file| format!("{file}: ")) + &note);
    }

    /// Divides a file into its tensors and what lies around them. A file without tensors is coded as `dtype`.
    pub(super) fn spans(&mut self, file: Option<&str>, survey: Survey, dtype: DType) -> Vec<Span> {
        if let Some(note) = survey.note {
            self.note_flaw(file, note);
        }
        let (base, mut spans, mut end) = (self.base.as_ref(), Vec::new(), 0);
        // Python lays out a base in memory as a `.safetensors` file, whose header differs from that of the saved base. So
        // only the tensors of such a file may be relied on.
        let is_plain = survey.tensors.is_empty() && survey.source != Source::Safetensors;
        let whole_file = base.filter(|_| is_plain).and_then(|base| {
            base.whole_file(file).filter(|&own| {
                file.is_none() || base.range(own, 0, LEAST_BASED_FILE_BYTES).is_some()
            })
        });
        for LocatedTensor { tensor, bytes } in survey.tensors {
            spans.push(Span { tensor: None, dtype, bytes: bytes.start - end, counterpart: None });
            let (dtype, length) = (dtype_named(&tensor.type_name), bytes.end - bytes.start);
            let counterpart = base.and_then(|base| base.match_for(file, &tensor, length));
            spans.push(Span { tensor: Some(tensor), dtype, bytes: length, counterpart });
            end = bytes.end;
        }
        spans.push(Span { tensor: None, dtype, bytes: u64::MAX, counterpart: whole_file });
        spans
    }

    pub(super) fn open_part(&mut self, span: &Span) {
        self.directory.parts.push(Part {
            tensor: span.tensor.clone(),
            arrays: Vec::new(),
            base: None,
        });
    }

    /// Cuts some bytes of the open part. What is left after the last whole element is an array of its own.
    pub(super) fn cut(
        &self,
        span: &Span,
        offset: u64,
        bytes: u64,
    ) -> impl Iterator<Item = Cut> + use<> {
        let (part, odd_bytes) = (self.directory.parts.len() - 1, bytes % span.dtype.bytes() as u64);
        let base = self.base.as_ref().zip(span.counterpart);
        let base = base.and_then(|(base, tensor)| base.range(tensor, offset, bytes - odd_bytes));
        let (is_tensor, may_repeat) = (span.tensor.is_some(), self.version > 1);
        let whole =
            Cut { part, is_tensor, bytes: bytes - odd_bytes, dtype: span.dtype, base, may_repeat };
        let odd =
            Cut { part, is_tensor, bytes: odd_bytes, dtype: DType::U8, base: None, may_repeat };
        [whole, odd].into_iter().filter(|cut| cut.bytes > 0)
    }

    /// Ends the open part, of which the file had this many bytes. A tensor that is cut short is not listed,
    /// unless the reader may need its name to find its base.
    pub(super) fn close_part(&mut self, span: &Span, bytes: u64, is_cut_short: bool) {
        let part = self.directory.parts.last_mut().expect("one is open");
        part.tensor.take_if(|_| is_cut_short && (bytes == 0 || span.counterpart.is_none()));
        if part.tensor.is_none() && bytes == 0 {
            self.directory.parts.pop();
        }
    }

    /// Ends a folder's member, which has the parts from this number on.
    pub(super) fn close_member(&mut self, member: Member, first_part: usize) {
        self.directory
            .members
            .push(Member { parts: self.directory.parts.len() - first_part, ..member });
    }

    /// Takes what the next array was coded to. Gives the number of its coded bytes to write, which is 0 for a copy.
    pub fn record(
        &mut self,
        cut: &Cut,
        Encoded { mut entry, base_hash, identity }: Encoded,
    ) -> u64 {
        let identity = identity.filter(|_| entry.coded_bytes > 0);
        let first = identity.map(|identity| *self.written.entry(identity).or_insert(self.arrays));
        if first.is_some_and(|first| first < self.arrays) {
            (entry.coded_bytes, entry.copy_of) = (0, first);
        }
        self.arrays += 1;
        let part = &mut self.directory.parts[cut.part];
        if part.arrays.is_empty() {
            self.base_hashes.reset();
        }
        if let Some(hash) = base_hash {
            part.base = Some(self.base_hashes.update(hash.as_bytes()).finalize());
        }
        part.arrays.push(entry);
        self.summary.decoded_bytes += entry.decoded_bytes;
        self.summary.coded_bytes += entry.coded_bytes;
        entry.coded_bytes
    }

    /// Gives the last bytes of the archive, which follow the arrays.
    pub fn finish(mut self) -> Result<(Vec<u8>, Summary)> {
        if let Some(base) = &self.base {
            base.check_unchanged()?;
            if self.directory.parts.iter().any(|part| part.base.is_some()) {
                self.directory.base_name = Some(base.name().into());
            } else {
                let note = format!(
                    "{base} has no similar tensor or file of the same name and size, so it is not used"
                );
                self.summary.notes.push(note);
            }
        }
        // Whatever is written must open, and under the default limits.
        place_arrays(&self.directory, self.summary.coded_bytes)?;
        let (name_bytes, text) =
            (self.directory.name_bytes(), self.directory.into_json(self.version));
        Limits::default().check_metadata(name_bytes.max(text.len() as u64))?;
        let (length, checksum) =
            ((text.len() as u64).to_le_bytes(), crc32fast::hash(&text).to_le_bytes());
        let end = [&text[..], &length, &checksum, &FileKind::Archive.magic()].concat();
        self.summary.coded_bytes += end.len() as u64;
        Ok((end, self.summary))
    }
}
