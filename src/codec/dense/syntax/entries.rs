//! A row of patches. It starts with an *entry* for each patch, which gives the patch's kind and the length of
//! its stream. The streams follow.

use super::header::Header;
use crate::codec::grid::Rect;
use std::ops::Range;

/// How a patch's stream is to be read. The numbers are those of `shaders/decode.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// One pixel, which fills the patch.
    Flat = 0,
    /// Every pixel as it is.
    Raw = 1,
    /// Rice-coded residuals of a predictor.
    Predicted = 2,
    /// Strokes of one colour over the row above.
    Painted = 3,
}

impl Kind {
    /// They are in the order of their numbers.
    pub const ALL: [Self; 4] = [Self::Flat, Self::Raw, Self::Predicted, Self::Painted];
}

/// The entry of a patch that has the kind and stream of the one before it.
const REPEAT: usize = 0;
const FLAT: usize = 1;
const RAW: usize = 2;
/// An entry of two bytes whose second is 0 stands for this many repeats and up to 127 more.
const SHORTEST_RUN: usize = 3;

/// The bytes that `pixels` pixels take in a flat or raw stream.
fn plain_bytes(header: &Header, pixels: usize) -> usize {
    (pixels * header.channels() * header.sample_bits() as usize).div_ceil(8)
}

pub(crate) fn raw_bytes(header: &Header, rect: Rect) -> usize {
    plain_bytes(header, rect.width * rect.height)
}

/// A patch's kind, and where its stream lies in the row's piece.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub kind: Kind,
    pub stream: Range<usize>,
}

/// A row's entries, with streams counted from where the entries end.
struct Entries<'a> {
    header: &'a Header,
    rest: &'a [u8],
    patches: Range<usize>,
    last: Option<Entry>,
    /// This many patches of a run of repeats are still to come.
    repeats: usize,
}

impl Iterator for Entries<'_> {
    type Item = Entry;

    #[inline]
    fn next(&mut self) -> Option<Entry> {
        let patch = self.patches.next()?;
        if self.repeats > 0 {
            self.repeats -= 1;
            return self.last.clone();
        }
        let mut number = usize::from(*self.rest.split_off_first()?);
        if number >= 128 {
            match usize::from(*self.rest.split_off_first()?) {
                0 => (self.repeats, number) = (number - 128 + SHORTEST_RUN - 1, REPEAT),
                high => number = number - 128 + 128 * high,
            }
        }
        let (kind, length) = match number {
            REPEAT => return self.last.clone(),
            FLAT => (Kind::Flat, plain_bytes(self.header, 1)),
            RAW => (Kind::Raw, raw_bytes(self.header, self.header.patch_rect(patch))),
            _ => ([Kind::Painted, Kind::Predicted][number % 2], (number - 1) / 2),
        };
        let start = self.last.as_ref().map_or(0, |last| last.stream.end);
        self.last = Some(Entry { kind, stream: start..start + length });
        self.last.clone()
    }
}

/// Gives the entries of some patches of a row, and the bytes that all of the row's entries take.
/// It gives nothing if the entries and their streams do not add up to the row's piece.
pub(crate) fn parse_entries(
    header: &Header,
    patch_row: usize,
    piece: &[u8],
    columns: &Range<usize>,
) -> Option<(Vec<Entry>, usize)> {
    parse_leading_entries(header, patch_row, piece, piece.len() as u64, columns)
}

/// Does what [`parse_entries`] does, given only the `start` of a piece that has `piece_bytes` in all.
pub(crate) fn parse_leading_entries(
    header: &Header,
    patch_row: usize,
    start: &[u8],
    piece_bytes: u64,
    columns: &Range<usize>,
) -> Option<(Vec<Entry>, usize)> {
    let patches = header.patches_in(patch_row..patch_row + 1);
    let mut scan = Entries { header, rest: start, patches, last: None, repeats: 0 };
    let mut wanted = Vec::with_capacity(columns.len());
    for column in 0..header.patches_across() {
        let entry = scan.next()?;
        if columns.contains(&column) {
            wanted.push(entry);
        }
    }
    let first = start.len() - scan.rest.len();
    let padding = piece_bytes.checked_sub((first + scan.last?.stream.end) as u64)?;
    for Entry { stream, .. } in &mut wanted {
        *stream = first + stream.start..first + stream.end;
    }
    if scan.repeats == 0 && padding < 4 { Some((wanted, first)) } else { None }
}

/// Builds the piece of one row of patches.
#[derive(Default)]
pub(crate) struct RowWriter {
    entries: Vec<u8>,
    streams: Vec<u8>,
    last: Option<Entry>,
    /// This many repeats of `last` are not yet in `entries`.
    repeats: usize,
}

impl RowWriter {
    /// Makes a writer with room for streams of this many bytes in all.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { streams: Vec::with_capacity(bytes), ..Self::default() }
    }

    /// Adds a patch. A stream is never longer than the raw one, so its entry fits two bytes.
    pub fn push(&mut self, kind: Kind, stream: &[u8]) {
        let is_repeat =
            |last: &Entry| last.kind == kind && self.streams[last.stream.clone()] == *stream;
        if self.last.as_ref().is_some_and(is_repeat) {
            self.repeats += 1;
            return;
        }
        self.write_repeats();
        let number = match kind {
            Kind::Flat => FLAT,
            Kind::Raw => RAW,
            Kind::Predicted => 2 * stream.len() + 1,
            Kind::Painted => 2 * stream.len() + 2,
        };
        match number {
            ..128 => self.entries.push(number as u8),
            _ => self.entries.extend([number as u8 | 128, (number / 128) as u8]),
        }
        let start = self.streams.len();
        self.streams.extend_from_slice(stream);
        self.last = Some(Entry { kind, stream: start..self.streams.len() });
    }

    fn write_repeats(&mut self) {
        while self.repeats >= SHORTEST_RUN {
            let more = (self.repeats - SHORTEST_RUN).min(127);
            self.entries.extend([128 + more as u8, 0]);
            self.repeats -= SHORTEST_RUN + more;
        }
        self.entries.extend(std::iter::repeat_n(REPEAT as u8, std::mem::take(&mut self.repeats)));
    }

    pub fn finish(mut self, piece: &mut Vec<u8>) {
        self.write_repeats();
        let length = self.entries.len() + self.streams.len();
        piece.reserve(length.next_multiple_of(4));
        piece.extend(self.entries);
        piece.extend(self.streams);
        piece.resize(piece.len().next_multiple_of(4), 0);
    }
}
