//! Measures arrays on the GPU and on the CPU, and zstd on the same arrays.

use super::gpu_clock::{WARM_UP, gpu_only, new_buffer, time_decode, time_on_gpu};
use super::measurement::{Measurement, median_seconds};
use anyhow::{Result, ensure};
use l3_codec::archive::{self, CompressOptions};
use l3_codec::gpu::{ArrayRead, GpuArray, GpuDecoder, GpuEncoder, ResidentArray};
use l3_codec::instrument::{self, PreparedDecode};
use l3_codec::magic::FileKind;
use l3_codec::tensor::{self, DType};
use l3_codec::{Backend, Decoder, Limits};
use rayon::prelude::*;
use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;
use std::time::Duration;
use wgpu::BufferUsages as Usage;
use wgpu::util::{BufferInitDescriptor, DeviceExt};

/// Only this many bytes from the start of a file are measured.
const MAX_FILE_BYTES: u64 = 512 << 20;

/// Measures a set of arrays that are coded in one call. Host work runs on the current rayon pool.
#[derive(Default)]
pub struct ArrayBench {
    /// Each array is its raw bytes and the type of its elements.
    pub arrays: Vec<(Vec<u8>, DType)>,
}

impl ArrayBench {
    /// Adds the arrays that `l3 compress` makes, or has made, of a file's first 512 MiB.
    pub fn add_file(
        &mut self,
        path: &Path,
        options: &CompressOptions,
        limits: Limits,
    ) -> Result<()> {
        let file = File::open(path)?;
        let decoder = Decoder::new(Backend::Cpu)?.with_limits(limits);
        let arrays = match FileKind::of(&l3_codec::files::head(path)) {
            Some(FileKind::Archive) => instrument::first_arrays(file, &decoder, MAX_FILE_BYTES)?,
            Some(FileKind::Array) => {
                let coded = std::fs::read(path)?;
                vec![(decoder.decode_array(&coded)?, tensor::info(&coded)?.dtype)]
            }
            _ => {
                let mut compressed = Vec::new();
                archive::compress(file.take(MAX_FILE_BYTES), &mut compressed, options)?;
                instrument::first_arrays(Cursor::new(compressed), &decoder, MAX_FILE_BYTES)?
            }
        };
        ensure!(arrays.iter().any(|array| !array.0.is_empty()), "there is nothing to measure");
        self.arrays.extend(arrays);
        Ok(())
    }

    /// Measures each backend that is given, and then zstd.
    pub fn run(&self, gpu: Option<&GpuDecoder>, cpu: Option<Backend>) -> Result<Vec<Measurement>> {
        let mut measurements = Vec::new();
        if let Some(gpu) = gpu {
            measurements.extend(self.gpu(gpu, WARM_UP)?);
        }
        if let Some(backend) = cpu {
            measurements.extend(self.cpu(backend)?);
        }
        measurements.extend(self.zstd(1)?);
        measurements.extend(self.zstd(3)?);
        Ok(measurements)
    }

    pub fn measurement(
        &self,
        operation: &'static str,
        coded: &[Vec<u8>],
        seconds: f64,
    ) -> Measurement {
        let bytes = self.arrays.iter().map(|array| array.0.len() as f64).sum();
        Measurement {
            codec: "rans".into(),
            operation,
            backend: Backend::Cpu,
            threads: rayon::current_num_threads(),
            batch: self.arrays.len(),
            size: coded.iter().map(|coded| coded.len() as f64).sum::<f64>() / bytes,
            bytes,
            seconds,
            clock: "wall",
        }
    }

    pub fn encoded(&self) -> l3_codec::Result<Vec<Vec<u8>>> {
        tensor::encode_batch(&self.arrays).into_iter().collect()
    }

    /// Times `decode` on all arrays in parallel. Each has an output that is reused, and checked at the end.
    fn time_decoding(
        &self,
        coded: &[Vec<u8>],
        decode: impl Fn(&[u8], &mut [u8]) -> Result<()> + Sync,
    ) -> Result<f64> {
        let mut outputs: Vec<_> = self.arrays.iter().map(|array| vec![0; array.0.len()]).collect();
        let seconds = median_seconds(|| {
            outputs.par_iter_mut().zip(coded).try_for_each(|(raw, coded)| decode(coded, raw))
        })?;
        ensure!(
            outputs.iter().eq(self.arrays.iter().map(|array| &array.0)),
            "an array came out wrong"
        );
        Ok(seconds)
    }

    /// Measures decoding on a CPU backend, checksums included, and then encoding.
    pub fn cpu(&self, backend: Backend) -> Result<[Measurement; 2]> {
        let (coded, decoder) = (self.encoded()?, Decoder::new(backend)?);
        let decode =
            self.time_decoding(&coded, |coded, raw| Ok(decoder.decode_array_into(coded, 0, raw)?))?;
        let encode = median_seconds(|| Ok(self.encoded().map(drop)?))?;
        Ok([
            Measurement { backend, ..self.measurement("decode", &coded, decode) },
            self.measurement("encode", &coded, encode),
        ])
    }

    /// Measures decoding and encoding with zstd, with a frame for each array and no checksum.
    pub fn zstd(&self, level: i32) -> Result<[Measurement; 2]> {
        let encoded = || -> std::io::Result<Vec<_>> {
            self.arrays.par_iter().map(|array| zstd::bulk::compress(&array.0, level)).collect()
        };
        let coded = encoded()?;
        let decode = self.time_decoding(&coded, |coded, raw| {
            Ok(zstd::bulk::decompress_to_buffer(coded, raw).map(drop)?)
        })?;
        let encode = median_seconds(|| Ok(encoded().map(drop)?))?;
        Ok([("decode", decode), ("encode", encode)].map(|(operation, seconds)| Measurement {
            codec: format!("zstd-{level}"),
            ..self.measurement(operation, &coded, seconds)
        }))
    }

    /// Measures three operations from one GPU buffer to another: decoding, verifying checksums, and
    /// encoding, which includes gathering statistics and computing checksums.
    pub fn gpu(&self, gpu: &GpuDecoder, warm_up: Duration) -> Result<[Measurement; 3]> {
        let coded = self.encoded()?;
        // One buffer holds all the raw arrays. Another holds the coded ones, each in a room of its
        // worst-case size.
        let mut raw = Vec::new();
        let mut rooms = Vec::new();
        let mut places = Vec::new();
        for ((bytes, dtype), coded) in self.arrays.iter().zip(&coded) {
            let elements = (bytes.len() / dtype.bytes()) as u64;
            let start = rooms.len() as u64;
            let room = start..start + tensor::max_coded_bytes(*dtype, elements);
            places.push((raw.len() as u64, room.clone(), *dtype, elements));
            raw.extend(bytes);
            raw.resize(raw.len().next_multiple_of(16), 0);
            rooms.extend(coded);
            rooms.resize(room.end as usize, 0);
        }
        let input = filled(gpu, &raw)?;
        let output = blank(gpu, raw.len())?;
        let room_buffer = blank(gpu, rooms.len())?;
        let (mut pairs, mut outputs) = (Vec::new(), Vec::new());
        for (at, room, dtype, elements) in places {
            let plain = |buffer| GpuArray::new(buffer, at, dtype, elements);
            pairs.push((plain(&input)?, ResidentArray::new(&room_buffer, room, dtype, elements)?));
            outputs.push(plain(&output)?);
        }

        let encoder = GpuEncoder::from_device(gpu.device().clone(), gpu.queue().clone());
        let encode =
            time_on_gpu(gpu, warm_up, &instrument::prepare_array_encode(&encoder, &pairs)?)?;
        ensure!(holds(gpu, &room_buffer, &rooms)?, "the GPU encoded other bytes");
        let residents: Vec<_> = pairs.iter().map(|pair| &pair.1).collect();
        let reads: Vec<_> = residents
            .iter()
            .zip(&outputs)
            .map(|(coded, output)| ArrayRead::whole(coded, output))
            .collect();
        let decode = time_decode(gpu, warm_up, PreparedDecode::array_reads(gpu, &reads)?)?;
        ensure!(holds(gpu, &output, &raw)?, "an array came out wrong on the GPU");
        let verify =
            time_decode(gpu, warm_up / 5, PreparedDecode::array_checksums(gpu, &residents)?)?;
        Ok([("decode", decode), ("verify", verify), ("encode", encode)].map(
            |(operation, seconds)| gpu_only(gpu, self.measurement(operation, &coded, seconds)),
        ))
    }
}

pub fn blank(gpu: &GpuDecoder, bytes: usize) -> l3_codec::Result<wgpu::Buffer> {
    new_buffer(gpu, bytes as u64, Usage::STORAGE | Usage::COPY_SRC)
}

pub fn filled(gpu: &GpuDecoder, contents: &[u8]) -> l3_codec::Result<wgpu::Buffer> {
    // `create_buffer_init` panics if the GPU refuses the size, so the size is tried first.
    blank(gpu, contents.len())?;
    let descriptor = BufferInitDescriptor { label: None, contents, usage: Usage::STORAGE };
    instrument::catch_errors(gpu, || gpu.device().create_buffer_init(&descriptor))
}

/// Tells whether a buffer holds exactly these bytes.
pub fn holds(gpu: &GpuDecoder, buffer: &wgpu::Buffer, expected: &[u8]) -> Result<bool> {
    Ok(*instrument::download(gpu, buffer, 0..buffer.size())? == *expected)
}
