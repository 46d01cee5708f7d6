//! A file whose head has been parsed, and the things that can be opened as one.

use crate::bytes::require_length;
use crate::codec::lll;
use crate::codec::simd::Level;
use crate::container::{
    Body, CodedImage, ENTRY_BYTES, HEADER_BYTES, Head, Header, PartId, RangedFile, parse_entry,
};
use crate::cpu;
use crate::error::{Error, Result};
use crate::image::RasterSpec;
use crate::info::Info;
use crate::layout::{Layout, Selection, View};
use crate::limits::Limits;
use crate::magic::FileKind;
use crate::mode::Mode;
use crate::options::EncodeOptions;
use crate::read_at::ReadAt;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// An open file, of which a [`View`] reads only the patches that it shows.
///
/// Opening reads the header and the metadata, or all of an `LLL.` file. The parts of the index that views need are read on first use, and up
/// to 64 MiB of them are kept. Clones share all that, and any number of threads may use a reader at once.
///
/// ```no_run
/// use l3_codec::{Backend, Decoder, Reader, View};
///
/// let slide = Reader::open(std::fs::File::open("slide.l3")?)?;
/// let tile = View::new(&slide).level(2).crop(8192, 4096, 256, 256);
/// let pixels = Decoder::new(Backend::Cpu)?.decode_raster(tile)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Reader<'a> {
    pub(crate) head: Arc<Head>,
    data: Data<'a>,
    /// An `LLL.` file is decoded whole when it is opened, and kept as an L3 image. This describes the original.
    lll: Option<Arc<Info>>,
}

#[derive(Clone)]
enum Data<'a> {
    /// Their length is checked only when parts are fetched, so an oversized file is called too large and not truncated.
    Bytes(&'a [u8]),
    Ranged(Arc<RangedFile<'a>>),
}

/// What a [`View`] can show: the bytes of a whole file, or a [`Reader`].
///
/// Bytes are parsed again for each view. For many views of a large file, open a reader, even over bytes in memory.
pub trait Source: sealed::Open {}

impl<T: sealed::Open> Source for T {}

pub(crate) mod sealed {
    use super::*;

    pub trait Open {
        fn reader(&self, limits: &Limits) -> Result<Reader<'_>>;
    }

    impl<T: AsRef<[u8]>> Open for T {
        fn reader(&self, limits: &Limits) -> Result<Reader<'_>> {
            Reader::of_bytes(self.as_ref(), limits)
        }
    }

    impl Open for Reader<'_> {
        fn reader(&self, _: &Limits) -> Result<Reader<'_>> {
            Ok(self.clone())
        }
    }

    impl Open for &Reader<'_> {
        fn reader(&self, _: &Limits) -> Result<Reader<'_>> {
            Ok((*self).clone())
        }
    }
}

impl<'a> Reader<'a> {
    /// Opens a file. It checks the header, and that the file has the length which the header states.
    pub fn open(source: impl ReadAt + 'a) -> Result<Self> {
        Self::open_within(source, &Limits::default())
    }

    /// Does what [`Self::open`] does, with other limits on the metadata.
    pub fn open_within(source: impl ReadAt + 'a, limits: &Limits) -> Result<Self> {
        let size = source.size().map_err(Error::from_io)?;
        Self::of_ranges(RangedFile::new(Box::new(source), size), size, limits)
    }

    fn of_ranges(file: RangedFile<'a>, size: u64, limits: &Limits) -> Result<Self> {
        let start = file.read(0..size.min(HEADER_BYTES as u64))?;
        if FileKind::of(&start) == Some(FileKind::Lll) {
            return Self::of_lll(&file.read(0..size)?, limits);
        }
        let head_bytes = Head::length_of(&start)?;
        require_length(size, head_bytes)?;
        limits.check_metadata(head_bytes - HEADER_BYTES as u64)?;
        let head = Head::parse(&file.read(0..head_bytes)?, limits)?;
        head.check_length(size)?;
        Ok(Self { head: Arc::new(head), data: Data::Ranged(Arc::new(file)), lll: None })
    }

    pub(crate) fn of_bytes(file: &'a [u8], limits: &Limits) -> Result<Self> {
        if FileKind::of(file) == Some(FileKind::Lll) {
            return Self::of_lll(file, limits);
        }
        Ok(Self { head: Arc::new(Head::parse(file, limits)?), data: Data::Bytes(file), lll: None })
    }

    fn of_lll(file: &[u8], limits: &Limits) -> Result<Self> {
        let lll = Some(Arc::new(lll::parse(file, limits)?.0));
        let (image, options) =
            (lll::decode(file, limits)?, EncodeOptions::default().mode(Mode::Paeth));
        let header = Header::new(&options, image.width(), image.height(), image.pixel_type())?;
        let file =
            cpu::finish(cpu::encode_patches(Level::best(), &image.lent(), &header, &options)?)?;
        Ok(Self { lll, ..Self::open(file)? })
    }

    /// What the file holds.
    pub fn info(&self) -> Info {
        self.lll.as_deref().cloned().unwrap_or_else(|| self.head.info())
    }

    pub(crate) fn spec(&self) -> &RasterSpec {
        &self.head.spec
    }

    pub(crate) fn is_lll(&self) -> bool {
        self.lll.is_some()
    }

    pub(crate) fn check_length(&self) -> Result<()> {
        match self.data {
            Data::Bytes(file) => self.head.check_length(file.len() as u64),
            Data::Ranged(_) => Ok(()),
        }
    }

    /// Gives the image of a version 1 file that lies in memory. Any other file has no single such image.
    pub(crate) fn only_image(&self) -> Result<Option<CodedImage<'a>>> {
        self.check_length()?;
        match (&self.data, &self.head.body) {
            (Data::Bytes(file), Some(body)) => CodedImage::parse(file, body).map(Some),
            _ => Ok(None),
        }
    }

    /// Gives the parts that a view needs, in memory.
    pub(crate) fn open_view<T>(
        &self,
        view: &View<T>,
        layout: &Layout,
        limits: &Limits,
    ) -> Result<Selection<CodedImage<'a>>> {
        self.fetch(&layout.select(view, &self.head, limits)?)
    }

    pub(crate) fn fetch(&self, selection: &Selection<PartId>) -> Result<Selection<CodedImage<'a>>> {
        self.check_length()?;
        let mut unclaimed = self.head.coded_bytes;
        let mut fetched = selection.map(|&part, visible| {
            let body = self.body_of(part)?;
            // Parts that overlapped could make a small file take any time to decode.
            unclaimed =
                unclaimed.checked_sub(body.file_end() - body.at).ok_or_else(parts_overlap)?;
            match &self.data {
                Data::Bytes(file) => CodedImage::parse(file, &body),
                Data::Ranged(file) => {
                    // All excerpts of a slice start at the same pixel, even if some parts have smaller patches.
                    let (x, y) = visible.corner_in(&self.head.coding);
                    let mut window = visible.window(&body.header);
                    window.columns.start = (x / body.header.patch_width) as usize;
                    window.rows.start = (y / body.header.patch_height) as usize;
                    file.excerpt(&body, &window)
                }
            }
        })?;
        if let Data::Ranged(_) = self.data {
            for slice in &mut fetched.slices {
                let (x, y) = slice.visible.corner_in(&self.head.coding);
                slice.visible = slice.visible.counted_from(x, y);
            }
        }
        Ok(fetched)
    }

    /// Gives every part whole, in the order of the directory.
    pub(crate) fn all_parts(&self) -> Result<Vec<CodedImage<'a>>> {
        self.check_directory()?;
        let whole = |part| {
            let body = self.body_of(part)?;
            match &self.data {
                Data::Bytes(file) => CodedImage::parse(file, &body),
                Data::Ranged(file) => file.excerpt(&body, &body.header.window()),
            }
        };
        self.head.parts().map(whole).collect()
    }

    /// Fails unless the parts take up the rest of the file, with no gap and no overlap.
    pub(crate) fn check_directory(&self) -> Result<()> {
        self.check_length()?;
        if self.head.body.is_some() {
            return Ok(());
        }
        let directory = self.head.directory();
        let entries = match &self.data {
            Data::Bytes(file) => &file[directory.start as usize..directory.end as usize],
            Data::Ranged(file) => &file.read(directory.clone())?,
        };
        let parse =
            |(number, entry)| parse_entry(number, entry, directory.end..self.head.coded_bytes);
        let mut parts: Vec<_> =
            (0..).zip(entries.chunks(ENTRY_BYTES)).map(parse).collect::<Result<_>>()?;
        parts.sort_unstable_by_key(|bytes| bytes.start);
        let end = parts
            .iter()
            .try_fold(directory.end, |end, part| (part.start == end).then_some(part.end));
        if end == Some(self.head.coded_bytes) { Ok(()) } else { Err(parts_overlap()) }
    }

    fn body_of(&self, part: PartId) -> Result<Body> {
        let head = &self.head;
        if let Some(body) = head.body {
            return Ok(body);
        }
        let (number, directory) = (head.number_of(part), head.directory());
        let entry_at = directory.start + number * ENTRY_BYTES as u64;
        let bytes = self.with_bytes(entry_at..entry_at + ENTRY_BYTES as u64, |entry| {
            parse_entry(number, entry, directory.end..head.coded_bytes)
        })?;
        let start = bytes.start..bytes.end.min(bytes.start + HEADER_BYTES as u64);
        self.with_bytes(start, |start| {
            head.parse_part(part, start, bytes).map_err(|error| error.within(part))
        })
    }

    /// Parses a few bytes that lie within the file.
    fn with_bytes<T>(
        &self,
        bytes: Range<u64>,
        parse: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<T> {
        match &self.data {
            Data::Bytes(file) => parse(&file[bytes.start as usize..bytes.end as usize]),
            Data::Ranged(file) => parse(&file.read_and_keep(bytes)?),
        }
    }
}

fn parts_overlap() -> Error {
    Error::corrupt("the file's parts overlap, or leave a gap")
}

impl fmt::Debug for Reader<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Reader({})", self.spec())
    }
}
