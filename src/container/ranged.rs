//! Reads windows of coded images from a file that is not in memory.
//!
//! A window becomes an *excerpt*: a small coded image in memory that has only the window's patches. The backends
//! then decode that like any other image.

use super::header::CHECKSUM_BLOCK;
use super::read::{Body, CodedImage, check_block};
use crate::bytes::word_at;
use crate::codec::grid::{Grid, Window};
use crate::codec::interface::PatchRun;
use crate::codec::payload::{Index, Pieces, RangedPayload};
use crate::error::{Error, Result};
use crate::memory;
use crate::read_at::ReadAt;
use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

const BLOCK: u64 = CHECKSUM_BLOCK as u64;
/// The cache is emptied when it holds this many bytes, which is enough for the tables of four gigapixels.
const CACHE_BYTES: usize = 64 << 20;
/// Keeping a table takes about this many bytes beside the table's own.
const CACHE_OVERHEAD: usize = 96;

/// Where gaps are worth reading, small reads are widened to aligned blocks of at most this many bytes.
const LARGEST_READ_AHEAD: u64 = 64 << 10;

/// Names something that many windows need, and that is kept once it has been read.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Table {
    /// These bytes of the file, as they are.
    Raw(Range<u64>),
    /// A verified block of the index of the body that starts at this byte.
    IndexBlock { body: u64, block: u64 },
    /// What the codec has parsed of a row of patches.
    Row { body: u64, row: usize },
}

#[derive(Default)]
struct Cache {
    tables: HashMap<Table, Arc<[u8]>>,
    bytes: usize,
}

pub(crate) struct RangedFile<'a> {
    source: Box<dyn ReadAt + 'a>,
    size: u64,
    cache: Mutex<Cache>,
}

impl<'a> RangedFile<'a> {
    pub fn new(source: Box<dyn ReadAt + 'a>, size: u64) -> Self {
        Self { source, size, cache: Mutex::default() }
    }

    /// Appends some bytes of the file to `to`.
    fn append(&self, bytes: Range<u64>, to: &mut Vec<u8>) -> Result<()> {
        let block = self.source.largest_gap().min(LARGEST_READ_AHEAD);
        if bytes.end - bytes.start >= block {
            return self.append_exactly(bytes, to);
        }
        for at in (bytes.start / block * block..bytes.end).step_by(block as usize) {
            let held = at..self.size.min(at + block);
            let kept = self.table(Table::Raw(held.clone()), &|| {
                let mut content = Vec::new();
                self.append_exactly(held.clone(), &mut content).map(|()| content)
            })?;
            let wanted = bytes.start.max(at) - at..bytes.end.min(held.end) - at;
            to.extend_from_slice(&kept[wanted.start as usize..wanted.end as usize]);
        }
        Ok(())
    }

    fn append_exactly(&self, bytes: Range<u64>, to: &mut Vec<u8>) -> Result<()> {
        let (start, length) =
            (to.len(), (bytes.end - bytes.start).try_into().unwrap_or(usize::MAX));
        if to.capacity() - start < length {
            memory::reserve(to, length.max(start))?;
        }
        to.resize(start + length, 0);
        self.source.read_exact_at(bytes.start, &mut to[start..]).map_err(Error::from_io)
    }

    pub fn read(&self, bytes: Range<u64>) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        self.append(bytes, &mut content)?;
        Ok(content)
    }

    /// Reads a few bytes that are likely to be wanted again.
    pub fn read_and_keep(&self, bytes: Range<u64>) -> Result<Arc<[u8]>> {
        self.table(Table::Raw(bytes.clone()), &|| self.read(bytes.clone()))
    }

    fn table(&self, name: Table, make: &dyn Fn() -> Result<Vec<u8>>) -> Result<Arc<[u8]>> {
        let cache = || self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(table) = cache().tables.get(&name) {
            return Ok(table.clone());
        }
        // The lock is not held while the file is read, so two threads may both make the same table.
        let table = Arc::<[u8]>::from(make()?);
        let mut cache = cache();
        if cache.bytes >= CACHE_BYTES {
            *cache = Cache::default();
        }
        cache.bytes += table.len() + CACHE_OVERHEAD;
        cache.tables.insert(name, table.clone());
        Ok(table)
    }

    /// Reads and verifies the patches of a window, and gives them as an image of their own.
    pub fn excerpt(&self, body: &Body, window: &Window) -> Result<CodedImage<'static>> {
        let (whole, mut payload) =
            (&body.header, RangedBody { file: self, body, held: (0, Vec::new()) });
        let top = window.rows.start as u32 * whole.patch_height;
        let height = whole.height.min(window.rows.end as u32 * whole.patch_height) - top;
        let width = whole.pixel_columns(&window.columns).len() as u32;
        let header = whole.for_image(width, height, whole.pixel_type);

        let index_bytes = Index::bytes_for(header.piece_count()) as usize;
        let mut pieces = Pieces { bytes: memory::zeroed_bytes(index_bytes)?, lengths: Vec::new() };
        payload.copy_pieces(0..whole.pieces_in(0..0).start, &mut pieces)?;
        if width == whole.width {
            payload.copy_pieces(whole.pieces_in(window.rows.clone()), &mut pieces)?;
        } else {
            payload.hold_if_worthwhile(window)?;
            for row in window.rows.clone() {
                whole.codec().excerpt(
                    &payload,
                    PatchRun { row, columns: &window.columns },
                    &mut pieces,
                )?;
            }
        }
        let Pieces { mut bytes, lengths } = pieces;
        let mut words = 0;
        for (entry, length) in bytes[4..].as_chunks_mut().0.iter_mut().zip(lengths) {
            words += length / 4;
            *entry = (words as u32).to_le_bytes();
        }
        CodedImage::new(header, Cow::Owned(bytes), None)
    }
}

struct RangedBody<'a> {
    file: &'a RangedFile<'a>,
    body: &'a Body,
    /// These bytes, which start at this byte of the file, were read at once to spare many smaller reads.
    held: (u64, Vec<u8>),
}

impl RangedBody<'_> {
    /// Reads all rows of a window at once, if the bytes that lie beside it in each row are few enough.
    fn hold_if_worthwhile(&mut self, window: &Window) -> Result<()> {
        let (Body { header, at, .. }, largest_gap) = (self.body, self.file.source.largest_gap());
        if largest_gap == 0 {
            return Ok(());
        }
        let offsets = self.offsets(header.pieces_in(window.rows.clone()))?;
        let [first, end] =
            [offsets[0], offsets[offsets.len() - 1]].map(|byte| self.body.index_bytes() + byte);
        let beside = (header.patches_across() - window.columns.len()) as u64;
        if (end - first) / window.rows.len() as u64 * beside / header.patches_across() as u64
            <= largest_gap
        {
            let blocks = first / BLOCK * BLOCK..end.next_multiple_of(BLOCK).min(self.body.bytes());
            self.held = (at + blocks.start, self.file.read(at + blocks.start..at + blocks.end)?);
        }
        Ok(())
    }

    /// Reads whole blocks of the body, verifies them, and appends them to `to`.
    fn append_blocks(&self, blocks: Range<u64>, to: &mut Vec<u8>) -> Result<()> {
        let (at, start) = (self.body.at, to.len());
        let checksums_at = at + self.body.bytes();
        let (wanted, (held_at, held)) =
            (at + blocks.start * BLOCK..checksums_at.min(at + blocks.end * BLOCK), &self.held);
        if *held_at <= wanted.start && wanted.end <= held_at + held.len() as u64 {
            to.extend_from_slice(
                &held[(wanted.start - held_at) as usize..(wanted.end - held_at) as usize],
            );
        } else {
            self.file.append(wanted, to)?;
        }
        // The checksums are read a block of them at a time.
        let mut checksums: Arc<[u8]> = Arc::default();
        for (block, bytes) in blocks.zip(to[start..].chunks(CHECKSUM_BLOCK)) {
            let within = 4 * block % BLOCK;
            if within == 0 || checksums.is_empty() {
                let first = checksums_at + 4 * block - within;
                checksums =
                    self.file.read_and_keep(first..self.body.file_end().min(first + BLOCK))?;
            }
            check_block(block, bytes, word_at(&checksums, within as usize))?;
        }
        Ok(())
    }
}

impl RangedPayload for RangedBody<'_> {
    fn grid(&self) -> Grid {
        self.body.header.grid
    }

    fn offsets(&self, pieces: Range<usize>) -> Result<Vec<u64>> {
        let mut offsets = Vec::with_capacity(pieces.len() + 1);
        let mut entries: Arc<[u8]> = Arc::default();
        for piece in pieces.start as u64..=pieces.end as u64 {
            let (block, within) = (4 * piece / BLOCK, 4 * piece % BLOCK);
            if within == 0 || entries.is_empty() {
                entries =
                    self.file.table(Table::IndexBlock { body: self.body.at, block }, &|| {
                        let mut entries = Vec::new();
                        self.append_blocks(block..block + 1, &mut entries).map(|()| entries)
                    })?;
            }
            offsets.push(4 * u64::from(word_at(&entries, within as usize)));
        }
        let (last, end) = (offsets[pieces.len()], 4 * u64::from(self.body.payload_words));
        let ends_well =
            if pieces.end == self.body.header.piece_count() { last == end } else { last <= end };
        if (pieces.start == 0 && offsets[0] != 0) || !offsets.is_sorted() || !ends_well {
            return Err(Index::inconsistent());
        }
        Ok(offsets)
    }

    fn append(&self, bytes: Range<u64>, to: &mut Vec<u8>) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let [first, end] = [bytes.start, bytes.end].map(|byte| self.body.index_bytes() + byte);
        let start = to.len();
        self.append_blocks(first / BLOCK..end.div_ceil(BLOCK), to)?;
        let skipped = (first % BLOCK) as usize;
        to.truncate(start + skipped + (end - first) as usize);
        to.drain(start..start + skipped);
        Ok(())
    }

    fn parsed_row(&self, row: usize, parse: &dyn Fn() -> Result<Vec<u8>>) -> Result<Arc<[u8]>> {
        self.file.table(Table::Row { body: self.body.at, row }, parse)
    }
}
