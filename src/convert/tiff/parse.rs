//! Reads all directories of a TIFF into memory.

use super::directory::{Decoder, Directory, Flavor, HEIGHT, SUB_DIRECTORIES, WIDTH, error};
use crate::convert::input::Input;
use crate::convert::inventory::Inventory;
use crate::convert::samples::value_of;
use crate::error::{Error, Result};
use crate::image::TiffTag;
use crate::limits::Limits;
use crate::memory::zeroed_bytes;
use std::collections::{HashSet, VecDeque};
use std::io::{self, Read, Seek, SeekFrom};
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

    let mut stand_in = Directory::default();
    stand_in.set(WIDTH, &[1]);
    stand_in.set(HEIGHT, &[1]);
    let mut decoder = stand_in.open_with(&[0], flavor)?;
    let file_bytes = input.length;
    *decoder.inner() = Box::new(ClaimingReader(input.at(0), inventory));
    let budget = file_bytes.saturating_add(limits.metadata_bytes);
    let mut parser = Parser { decoder, flavor, inventory, file_bytes, budget };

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

impl Parser<'_> {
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
