//! Reads all directories of a TIFF into memory.

use super::directory::{
    Decoder, Directory, Flavor, HEIGHT, SUB_DIRECTORIES, SUBFILE_TYPE, WIDTH, error,
};
use crate::convert::input::Input;
use crate::convert::inventory::Inventory;
use crate::convert::samples::value_of;
use crate::error::{Error, Result};
use crate::image::TiffTag;
use crate::limits::Limits;
use crate::memory::zeroed_bytes;
use std::collections::{HashSet, VecDeque};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use tiff::tags::IfdPointer;

/// A directory, and whether it hangs below another one.
pub(super) struct Found {
    pub directory: Directory,
    pub is_nested: bool,
}

/// Claims every byte that it hands out.
struct ClaimingReader<'a, 'b>(Input<'a>, &'b Inventory);

impl Read for ClaimingReader<'_, '_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let (start, count) = (self.0.position, self.0.read(bytes)?);
        self.1.claim_at(start, count as u64);
        Ok(count)
    }
}

impl Seek for ClaimingReader<'_, '_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

struct Parser<'a> {
    decoder: Decoder<'a>,
    flavor: Flavor,
    inventory: &'a Inventory,
    file_bytes: u64,
    /// Directories and values may overlap. These bytes are left to read, so that the work stays in proportion.
    budget: u64,
}

/// Gives the directories in the order of the file's chain, and then the nested ones.
pub(super) fn parse(
    input: &Input,
    inventory: &Inventory,
    limits: &Limits,
) -> Result<(Vec<Found>, Flavor)> {
    let magic = input.exactly(0, 4)?;
    let flavor = Flavor { is_big_endian: magic[0] == b'M', is_big: magic[2..].contains(&43) };
    let size = flavor.offset_bytes();
    let mut first = input.exactly(size as u64, size as u64)?;
    flavor.reorder(&mut first, size);
    inventory.claim(0..2 * size);

    let budget = input.length.saturating_add(limits.metadata_bytes);
    let mut parser = Parser::new(input, flavor, inventory, budget)?;
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    let mut waiting = VecDeque::from([(value_of(&first), false)]);
    while let Some((at, is_nested)) = waiting.pop_front() {
        // Nested directories are often both listed and chained.
        match at != 0 && seen.insert(at) {
            false if at == 0 || is_nested => continue,
            false => return Err(Error::corrupt("damaged TIFF: its directories form a loop")),
            true => {}
        }
        let (directory, next) = parser.read_directory(at)?;
        waiting.push_front((next, is_nested));
        waiting.extend(directory.integers(SUB_DIRECTORIES).into_iter().map(|at| (at, true)));
        if !directory.tags.is_empty() {
            found.push(Found { directory, is_nested });
        }
    }
    Ok((found, flavor))
}

/// Counts the bytes at the start of a range that are directories of images, with their values.
pub(super) fn directories_within(range: Range<u64>, flavor: Flavor, input: &Input) -> Result<u64> {
    // A value within its entry counts against the budget twice, so that is doubled.
    let (mut end, mut budget) = (range.start, (range.end - range.start).saturating_mul(2));
    loop {
        let at = end.next_multiple_of(2);
        let mut head = input.up_to(at, flavor.count_bytes() as u64 + 2)?;
        let Some((count, first_tag)) = head.split_at_mut_checked(flavor.count_bytes()) else {
            break;
        };
        flavor.reorder(count, flavor.count_bytes());
        flavor.reorder(first_tag, 2);
        let length = flavor.link_at(value_of(count).min(u16::MAX.into()) as usize);
        let starts_as_image = (SUBFILE_TYPE..=WIDTH).contains(&(value_of(first_tag) as u16));
        if !starts_as_image || value_of(count) > u16::MAX.into() || at + length > range.end {
            break;
        }
        let claims = Inventory::default();
        let mut parser = Parser::new(input, flavor, &claims, budget)?;
        if !parser.read_directory(at).is_ok_and(|(directory, _)| directory.get(HEIGHT).is_some()) {
            break;
        }
        let rest = claims.unclaimed(range.end).pop().filter(|rest| rest.end == range.end);
        (end, budget) = (rest.map_or(range.end, |rest| rest.start), parser.budget);
    }
    Ok(end - range.start)
}

impl<'a> Parser<'a> {
    fn new<'file: 'a>(
        input: &Input<'file>,
        flavor: Flavor,
        inventory: &'a Inventory,
        budget: u64,
    ) -> Result<Self> {
        let mut stand_in = Directory::default();
        stand_in.set(WIDTH, &[1]);
        stand_in.set(HEIGHT, &[1]);
        let mut decoder = stand_in.open_with(&[0], flavor)?;
        *decoder.inner() = Box::new(ClaimingReader(input.at(0), inventory));
        Ok(Self { decoder, flavor, inventory, file_bytes: input.length, budget })
    }

    fn spend(&mut self, bytes: u64) -> Result<()> {
        let exceeded = || Error::too_large("the TIFF's tags exceed the limit on metadata");
        self.budget = self.budget.checked_sub(bytes).ok_or_else(exceeded)?;
        Ok(())
    }

    /// Gives a directory, and the place of the next one or else 0.
    fn read_directory(&mut self, at: u64) -> Result<(Directory, u64)> {
        let entries = self.decoder.read_directory(IfdPointer(at)).map_err(error)?;
        // The crate skips some entries without a word, so they are counted again.
        let listed = self.decoder.goto_offset_u64(at).and_then(|()| match self.flavor.is_big {
            true => self.decoder.read_long8(),
            false => self.decoder.read_short().map(u64::from),
        });
        let listed = listed.map_err(|cause| error(cause.into()))?;
        self.spend(self.flavor.link_at(listed as usize))?;
        if listed != entries.len() as u64 {
            self.inventory.leave_out("tags that are repeated or of an unknown type");
        }

        let mut directory = Directory::default();
        for (name, entry) in entries.iter() {
            let mut tag = TiffTag::new(name.to_u16(), entry.field_type().to_u16(), Vec::new());
            let size = TiffTag::bytes_of_type(tag.field_type).unwrap_or(1);
            let length = entry.count().saturating_mul(size as u64);
            let mut is_in_file = length <= self.file_bytes;
            if is_in_file {
                self.spend(length)?;
                tag.values = zeroed_bytes(length as usize)?;
                match self
                    .decoder
                    .read_directory_tags(&entries)
                    .find_tag_bytes(name, &mut tag.values, 0)
                    .map_err(error)
                {
                    Err(error) if error.kind() == crate::ErrorKind::Io => return Err(error),
                    outcome => is_in_file = outcome.is_ok(),
                }
            }
            if is_in_file {
                self.flavor.reorder_values(&mut tag.values, tag.field_type);
                directory.insert(tag);
            } else if super::tags::shapes_samples(tag.number) {
                return Err(Error::corrupt(format!(
                    "the TIFF is truncated: its tag {} passes its end",
                    tag.number
                )));
            } else {
                self.inventory.leave_out(format!("its damaged tag {}", tag.number));
            }
        }
        Ok((directory, entries.next().map_or(0, |next| next.0)))
    }
}
