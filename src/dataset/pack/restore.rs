//! Restores or verifies one member of a shard.

use crate::convert;
use crate::dataset::images::{cpu_decoder, load_raster};
use crate::dataset::shard::index::Index;
use crate::dataset::shard::member::Member;
use crate::dataset::storage::ranged::OpenFile;
use crate::error::{Error, ErrorKind, Result};
use crate::files::{Outputs, is_plain_name};
use crate::layout::View;
use crate::limits::Limits;
use crate::magic::FileKind;
use crate::reader::Reader;
use std::io;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub(super) struct Restored {
    /// The number of bytes that were written.
    pub bytes: u64,
    /// What could not be written back, for an image that an earlier version converted.
    pub notes: Vec<String>,
}

/// Checks a member's stored class number. Only other tools read it: a `Dataset` takes the class from the key.
pub(super) fn verify_class(index: &Index, member: &Member) -> Result<()> {
    let expected = match &member.sample {
        Some(sample) if index.fields.last() == Some(&sample.field) => {
            index.classes.number_of(&sample.key)
        }
        _ => None,
    };
    if member.class != expected {
        return Err(Error::corrupt("its class number is damaged"));
    }
    Ok(())
}

/// Checks a member's checksum, and decodes it if it is an L3 image in a sample.
pub(super) fn verify_member(shard: &dyn OpenFile, member: &Member, limits: &Limits) -> Result<()> {
    let Member { origin, span, sample, .. } = member;
    if origin.was_damaged {
        // It is decoded again, because an earlier version marked some valid files as damaged.
        return match load_raster(&span.read(shard)?, limits) {
            Err(error) if error.kind() == ErrorKind::Corrupt => {
                Err(error.within("it was damaged when it was packed"))
            }
            _ => Ok(()),
        };
    }
    let mut magic = Vec::new();
    shard.read_range(span.offset, span.length.min(4), &mut magic)?;
    if origin.format.is_some()
        || (sample.is_some() && FileKind::of(&magic) == Some(FileKind::Image))
    {
        return cpu_decoder(limits)?.verify(span.read(shard)?);
    }
    span.verify(shard)
}

/// Writes a member under `folder`, in its original format.
pub(super) fn restore_member(
    shard: &dyn OpenFile,
    Member { origin, span, .. }: &Member,
    folder: &Path,
    outputs: &Outputs,
    limits: &Limits,
) -> Result<Restored> {
    let path = path_within(folder, &origin.path)?;
    let Some(format) = origin.format else {
        outputs
            .write(&path, |output| span.copy(shard, output).map_err(io::Error::other))
            .map_err(Error::from_io)?;
        return Ok(Restored { bytes: span.length, notes: Vec::new() });
    };
    outputs.check(&path).map_err(Error::from_io)?;
    let (file, decoder) = (span.read(shard)?, cpu_decoder(limits)?);
    let reader = Reader::of_bytes(&file, limits)?;
    let (mut rows, mut restored) = (decoder.rows(View::new(&reader))?, Restored::default());
    let fill = |output: &mut std::fs::File| {
        restored.notes =
            convert::write_rows(&mut rows, format, &mut *output).map_err(io::Error::other)?;
        restored.bytes = output.metadata()?.len();
        Ok(())
    };
    outputs.write(&path, fill).map_err(Error::from_io)?;
    Ok(restored)
}

/// Gives a file's path, if it lies below `output` and leads through no link.
fn path_within(output: &Path, name: &str) -> Result<PathBuf> {
    let mut path = output.to_owned();
    for (depth, part) in name.split('/').enumerate() {
        if !is_plain_name(part) {
            return Err(Error::corrupt("the name leads out of the folder"));
        }
        if depth > 0 && path.is_symlink() {
            let cause = format!("{} is a link, which is not followed", path.display());
            return Err(Error::from_io(io::Error::other(cause)));
        }
        path.push(part);
    }
    Ok(path)
}
