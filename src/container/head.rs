//! The start of a file of either version, which says what it holds and how that is cut into parts.

use super::directory::ENTRY_BYTES;
use super::header::{
    HEAD_CHECKSUM_AT, HEADER_BYTES, Header, METADATA_LENGTH_AT, Version, head_checksum,
};
use super::read::Body;
use crate::bytes::{long_at, require_exactly, require_length, word_at};
use crate::codec::grid::Grid;
use crate::error::{Error, Result};
use crate::image::{Element, MAX_SIDE, Metadata, PixelType, RasterSpec, check_sides};
use crate::info::Info;
use crate::limits::Limits;
use crate::mode::Mode;
use crate::options::EncodeOptions;
use std::fmt;
use std::ops::Range;

// These are the places of the fields that only version 2 has, in bytes.
const PAGES_AT: usize = 24;
const CODED_BYTES_AT: usize = 32;
const BANDS_AT: usize = 40;
const GROUP_BANDS_AT: usize = 42;
const OVERVIEW_COUNT_AT: usize = 43;
const STRIP_ROWS_AT: usize = 44;
const OVERVIEWS_AT: usize = 48;

/// No version 1 file is shorter than its header, two words of index, a word of payload and a checksum.
const SHORTEST_PART: u64 = HEADER_BYTES as u64 + 16;

/// Names a part: one digit of the samples of one group of bands, in one strip of rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PartId {
    pub level: u32,
    pub page: u32,
    pub strip: u32,
    pub group: u32,
    pub digit: u32,
}

impl fmt::Display for PartId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { level, page, strip, group, .. } = self;
        write!(formatter, "level {level}, page {page}, strip {strip}, group {group}")
    }
}

pub(crate) struct Head {
    pub version: Version,
    pub spec: RasterSpec,
    /// This is the header that a part of the first group would have, if one strip held the whole of a page.
    pub coding: Header,
    /// Every strip but a page's last has this many rows.
    pub strip_rows: u32,
    /// Every group but the last has this many bands.
    pub group_bands: u32,
    /// The head takes this many bytes, and the whole file takes `coded_bytes`.
    pub bytes: u64,
    pub coded_bytes: u64,
    /// Only a version 1 file has a body of its own.
    pub body: Option<Body>,
}

impl Head {
    /// Plans a version 2 file. Its `coded_bytes` are still to be set.
    pub fn new(spec: RasterSpec, options: &EncodeOptions, strip_bytes: u64) -> Result<Self> {
        // The codecs predict two bands of a group from a third, so a fourth band gains nothing from its group.
        let group_bands = if spec.bands <= 4 { spec.bands } else { 3 };
        let coding =
            Header::new(options, spec.width, spec.height, digit_type(&spec, group_bands)?)?;
        let strip_rows = coding.rows_within(strip_bytes / spec.row_bytes(0));
        let sections = spec.metadata.to_sections().len();
        let bytes = (OVERVIEWS_AT + 8 * spec.overviews.len() + sections) as u64;
        // What is written must open under the default limits.
        Limits::default().check_metadata(bytes - HEADER_BYTES as u64)?;
        let version = Version::V2;
        Ok(Self {
            version,
            spec,
            coding,
            strip_rows,
            group_bands,
            bytes,
            coded_bytes: 0,
            body: None,
        })
    }

    /// Gives the head of a version 2 file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let spec = &self.spec;
        let element = Element::ALL.iter().position(|&element| element == spec.element);
        let element = element.expect("all are listed") as u8;
        let mut head = self.coding.to_bytes(Version::V2, [element, spec.depth]);
        let words = [self.bytes as u32 - HEADER_BYTES as u32, spec.pages, 0];
        head.extend(words.map(u32::to_le_bytes).as_flattened());
        head.extend(self.coded_bytes.to_le_bytes());
        head.extend((spec.bands as u16).to_le_bytes());
        head.extend([self.group_bands as u8, spec.overviews.len() as u8]);
        head.extend(self.strip_rows.to_le_bytes());
        for &(width, height) in &spec.overviews {
            head.extend([width, height].map(u32::to_le_bytes).as_flattened());
        }
        head.extend(spec.metadata.to_sections());
        let checksum = head_checksum(&head);
        head[HEAD_CHECKSUM_AT..HEADER_BYTES].copy_from_slice(&checksum.to_le_bytes());
        head
    }

    /// Gives the length of the head of a file that starts with these bytes.
    pub fn length_of(start: &[u8]) -> Result<u64> {
        Version::of(start)?;
        require_length(start.len() as u64, HEADER_BYTES as u64)?;
        Ok(HEADER_BYTES as u64 + u64::from(word_at(start, METADATA_LENGTH_AT)))
    }

    /// Parses the head of a file that starts with these bytes. It does not look at what follows the head.
    pub fn parse(start: &[u8], limits: &Limits) -> Result<Self> {
        let bytes = Self::length_of(start)?;
        require_length(start.len() as u64, bytes)?;
        let head = &start[..bytes as usize];
        if head_checksum(head) != word_at(head, HEAD_CHECKSUM_AT) {
            return Err(Error::corrupt("checksum mismatch in the header"));
        }
        limits.check_metadata(bytes - HEADER_BYTES as u64)?;
        match Version::of(head)? {
            Version::V1 => Self::parse_version_1(head),
            Version::V2 => Self::parse_version_2(head),
        }
    }

    fn parse_version_1(head: &[u8]) -> Result<Self> {
        let coding = Header::parse(head, PixelType::new(head[6], head[7])?)?;
        check_sides(coding.width, coding.height)?;
        let mut spec = RasterSpec::of_pixels(coding.width, coding.height, coding.pixel_type);
        spec.metadata = Metadata::from_sections(&head[HEADER_BYTES..], Some(coding.pixel_type))?;
        let body = Body::after(head, coding);
        Ok(Self {
            version: Version::V1,
            strip_rows: spec.height,
            group_bands: spec.bands,
            spec,
            coding,
            bytes: head.len() as u64,
            coded_bytes: body.file_end(),
            body: Some(body),
        })
    }

    fn parse_version_2(head: &[u8]) -> Result<Self> {
        let overviews = head.get(OVERVIEW_COUNT_AT).map_or(0, |&count| usize::from(count));
        let Some((fields, sections)) = head.split_at_checked(OVERVIEWS_AT + 8 * overviews) else {
            return Err(Error::corrupt("the header is cut short"));
        };
        let Some(&element) = Element::ALL.get(usize::from(head[6])) else {
            return Err(Error::unknown(format!("sample type {}", head[6])));
        };
        let bands = u16::from_le_bytes([head[BANDS_AT], head[BANDS_AT + 1]]).into();
        let mut spec = RasterSpec::new(word_at(head, 8), word_at(head, 12), bands, element);
        spec.depth = head[7];
        spec.pages = word_at(head, PAGES_AT);
        let sizes = fields[OVERVIEWS_AT..].chunks(8);
        spec.overviews = sizes.map(|size| (word_at(size, 0), word_at(size, 4))).collect();
        spec.check().map_err(Error::corrupt)?;
        spec.metadata = Metadata::from_sections(sections, spec.pixel_type())?;

        let (group_bands, strip_rows) = (head[GROUP_BANDS_AT].into(), word_at(head, STRIP_ROWS_AT));
        let least = if spec.pixel_type().is_some() { bands } else { 1 };
        if !(least..=bands.min(4)).contains(&group_bands) {
            return Err(Error::corrupt(format!(
                "{bands} bands cannot be in groups of {group_bands}"
            )));
        }
        let coding = Header::parse(head, digit_type(&spec, group_bands)?)?;
        if !(1..=MAX_SIDE).contains(&strip_rows) || !strip_rows.is_multiple_of(coding.patch_height)
        {
            return Err(Error::corrupt(format!("a strip cannot have {strip_rows} rows")));
        }
        let (bytes, coded_bytes) = (head.len() as u64, long_at(head, CODED_BYTES_AT));
        let version = Version::V2;
        let head =
            Self { version, spec, coding, strip_rows, group_bands, bytes, coded_bytes, body: None };
        // This bounds all that is allocated for each part by the length of the file.
        if head.part_count()
            > coded_bytes.saturating_sub(bytes) / (ENTRY_BYTES as u64 + SHORTEST_PART)
        {
            return Err(Error::corrupt(format!(
                "a file of {coded_bytes} bytes cannot hold what its header states ({})",
                head.spec
            )));
        }
        Ok(head)
    }

    /// Fails unless the file has the length that its head states.
    pub fn check_length(&self, size: u64) -> Result<()> {
        require_exactly(size, self.coded_bytes, "image")
    }

    pub fn info(&self) -> Info {
        let Self { spec, coding, .. } = self;
        Info {
            version: self.version as u8,
            mode: coding.mode,
            width: spec.width,
            height: spec.height,
            pixel_type: coding.pixel_type,
            element: spec.element,
            bands: spec.bands,
            pages: spec.pages,
            overviews: spec.overviews.clone(),
            patch_width: coding.patch_width,
            patch_height: coding.patch_height,
            color_transform: coding.codec().has_color_transform(coding.pixel_type, coding.flags),
            metadata: spec.metadata.clone(),
            coded_bytes: self.coded_bytes,
        }
    }

    pub fn groups(&self) -> u32 {
        self.spec.bands.div_ceil(self.group_bands)
    }

    pub fn bands_of(&self, group: u32) -> Range<u32> {
        group * self.group_bands..self.spec.bands.min((group + 1) * self.group_bands)
    }

    /// Gives the number of strips in a page of a level.
    pub fn strips(&self, level: u32) -> u32 {
        self.spec.size_of(level).1.div_ceil(self.strip_rows)
    }

    /// Gives the rows of its page that a strip holds.
    pub fn rows_of(&self, level: u32, strip: u32) -> Range<u32> {
        strip * self.strip_rows..self.spec.size_of(level).1.min((strip + 1) * self.strip_rows)
    }

    /// Gives the parts of the same strip as `first` that hold these groups, in the order of the directory.
    pub fn parts_beside(
        &self,
        first: PartId,
        groups: impl Iterator<Item = u32>,
    ) -> impl Iterator<Item = PartId> {
        let digits = 0..self.spec.element.digits() as u32;
        groups.flat_map(move |group| {
            digits.clone().map(move |digit| PartId { group, digit, ..first })
        })
    }

    /// Gives all parts, in the order of the directory.
    pub fn parts(&self) -> impl Iterator<Item = PartId> {
        let pages = (0..self.levels())
            .flat_map(|level| (0..self.spec.pages).map(move |page| (level, page)));
        let strips = pages.flat_map(|(level, page)| {
            (0..self.strips(level)).map(move |strip| PartId {
                level,
                page,
                strip,
                ..PartId::default()
            })
        });
        strips.flat_map(|strip| self.parts_beside(strip, 0..self.groups()))
    }

    pub fn levels(&self) -> u32 {
        1 + self.spec.overviews.len() as u32
    }

    /// Gives a part's position in the directory.
    pub fn number_of(&self, PartId { level, page, strip, group, digit }: PartId) -> u64 {
        let strips_in = |level: u32, pages: u32| match pages {
            0 => 0,
            _ => u64::from(self.strips(level)) * u64::from(pages),
        };
        let earlier_levels: u64 = (0..level).map(|level| strips_in(level, self.spec.pages)).sum();
        let strips = earlier_levels + strips_in(level, page) + u64::from(strip);
        let groups = strips * u64::from(self.groups()) + u64::from(group);
        groups * self.spec.element.digits() as u64 + u64::from(digit)
    }

    pub fn part_count(&self) -> u64 {
        self.number_of(PartId { level: self.levels(), ..PartId::default() })
    }

    /// Gives the bytes of a version 2 file that hold its directory. The parts take up the rest.
    pub fn directory(&self) -> Range<u64> {
        self.bytes..self.bytes + self.part_count() * ENTRY_BYTES as u64
    }

    /// Gives the header that a part has, if it has this many channels. It fails unless the part may have them.
    pub fn part_header(&self, part: PartId, channels: u32) -> Result<Header> {
        let bands = self.bands_of(part.group).len() as u32;
        let most = if self.spec.pixel_type().is_some() { bands } else { 4 };
        if !(bands..=most).contains(&channels) {
            return Err(Error::corrupt(format!("{channels} channels cannot hold {bands} bands")));
        }
        let (width, rows) = (self.spec.size_of(part.level).0, self.rows_of(part.level, part.strip));
        Ok(self.coding.for_image(width, rows.len() as u32, digit_type(&self.spec, channels)?))
    }

    /// Checks the `start` of a part that lies at these `bytes` of a version 2 file, and finds its body.
    pub fn parse_part(&self, part: PartId, start: &[u8], bytes: Range<u64>) -> Result<Body> {
        if Self::length_of(start)? != HEADER_BYTES as u64 {
            return Err(Error::corrupt("the part has metadata"));
        }
        let found = Self::parse(start, &Limits::NONE)?;
        let mut expected = self.part_header(part, found.spec.bands)?;
        if (expected.mode, found.coding.mode) == (Mode::Learned, Mode::Dense) {
            let Grid { width, height, pixel_type, .. } = expected.grid;
            expected = Header::new(
                &EncodeOptions::default().mode(Mode::Dense),
                width,
                height,
                pixel_type,
            )?;
        }
        if found.coding != expected {
            return Err(Error::corrupt("the part does not match the file's header"));
        }
        found.check_length(bytes.end - bytes.start)?;
        let body = found.body.expect("a head this short is of version 1");
        Ok(Body { at: bytes.start + body.at, ..body })
    }
}

/// Gives the type of an image that holds one digit of a raster's samples in each of its channels.
fn digit_type(spec: &RasterSpec, channels: u32) -> Result<PixelType> {
    PixelType::new(channels as u8, spec.depth.min(16))
}
