//! Decompresses a strip or tile piece by piece.
//!
//! The `tiff` crate decompresses only a whole chunk, and a strip may be a whole image. So the libraries that it
//! builds on are called directly.

use crate::convert::input::{Input, io_error, is_system_fault};
use crate::error::Result;
use std::io::{self, BufRead, BufReader, Read};
use weezl::decode::Configuration;
use weezl::{BitOrder, LzwStatus};

/// LZMA's highest preset needs 65 MiB.
const LZMA_MEMORY_KIB: u32 = 128 << 10;

/// A compression whose output can be taken in pieces of any size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    Deflate,
    Lzw,
    Lzma,
    Zstandard,
}

/// Compressed bytes of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Coded {
    pub method: Method,
    pub offset: u64,
    pub length: u64,
    /// Whether the lowest bit of each byte comes first.
    pub is_reversed: bool,
}

pub(super) struct Stream<'a> {
    coded: Coded,
    decompressor: Box<dyn Read + 'a>,
    /// This many bytes have come out.
    position: u64,
}

fn error(cause: io::Error) -> crate::Error {
    io_error("TIFF", cause)
}

impl<'a> Stream<'a> {
    /// Gives a stream whose next byte is the one at `position`. It goes on with an `earlier` one if it can.
    pub fn at(
        earlier: Option<Self>,
        input: &Input<'a>,
        coded: Coded,
        position: u64,
    ) -> Result<Self> {
        let mut stream = match earlier {
            Some(stream) if stream.coded == coded && stream.position <= position => stream,
            _ => Self {
                coded,
                decompressor: decompressor(input, coded).map_err(error)?,
                position: 0,
            },
        };
        let mut skipped = (&mut stream.decompressor).take(position - stream.position);
        // If the stream ends here, the next read tells.
        io::copy(&mut skipped, &mut io::sink()).map_err(error)?;
        Ok(Self { position, ..stream })
    }

    pub fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.position += bytes.len() as u64;
        self.decompressor.read_exact(bytes).map_err(error)
    }

    /// Reads on to the checksum, if one comes next. Some programs leave out the end of a stream, and LZW has no
    /// checksum.
    pub fn finish(mut self) -> Result<()> {
        match self.decompressor.read(&mut [0]) {
            Err(cause) if is_system_fault(&cause) => Err(error(cause)),
            Err(cause)
                if self.coded.method != Method::Lzw
                    && cause.kind() != io::ErrorKind::UnexpectedEof =>
            {
                Err(error(cause))
            }
            _ => Ok(()),
        }
    }
}

fn decompressor<'a>(input: &Input<'a>, coded: Coded) -> io::Result<Box<dyn Read + 'a>> {
    let Coded { method, offset, length, is_reversed } = coded;
    let bytes = HighBitFirst { bytes: input.at(offset).take(length), is_reversed };
    let mut bytes = BufReader::with_capacity(length.min(32 << 10) as usize, bytes);
    Ok(match method {
        Method::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(bytes)),
        Method::Lzma => {
            Box::new(lzma_rust2::XzReader::new_mem_limit(bytes, false, LZMA_MEMORY_KIB))
        }
        Method::Zstandard => {
            Box::new(ruzstd::decoding::StreamingDecoder::new(bytes).map_err(io::Error::other)?)
        }
        Method::Lzw => {
            // The first code is always 256, so it shows the order of bits that libtiff had before TIFF 5.
            let configuration = match bytes.fill_buf()? {
                [0, second, ..] if second % 2 == 1 => Configuration::new(BitOrder::Lsb, 8),
                _ => Configuration::with_tiff_size_switch(BitOrder::Msb, 8),
            };
            Box::new(Lzw { bytes, decoder: configuration.with_yield_on_full_buffer(true).build() })
        }
    })
}

struct HighBitFirst<R> {
    bytes: R,
    is_reversed: bool,
}

impl<R: Read> Read for HighBitFirst<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(bytes)?;
        if self.is_reversed {
            bytes[..count].iter_mut().for_each(|byte| *byte = byte.reverse_bits());
        }
        Ok(count)
    }
}

struct Lzw<R> {
    bytes: R,
    decoder: weezl::decode::Decoder,
}

impl<R: BufRead> Read for Lzw<R> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        loop {
            let step = self.decoder.decode_bytes(self.bytes.fill_buf()?, output);
            self.bytes.consume(step.consumed_in);
            // The status may be `NoProgress` while the decoder hands out the rest of a long code.
            if step
                .status
                .map_err(io::Error::other)
                .map(|status| matches!(status, LzwStatus::Done))?
                || step.consumed_out > 0
                || step.consumed_in == 0
            {
                return Ok(step.consumed_out);
            }
        }
    }
}
