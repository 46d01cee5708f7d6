//! Arrays on the GPU and on the CPU, beside zstd.

use super::gpu_clock::{WARM_UP, clock, time_on_gpu, time_work};
use super::{Figure, median_seconds};
use crate::archive::{self, Archive, CompressOptions};
use crate::files::head;
use crate::gpu::submit::Download;
use crate::gpu::{ArrayRead, GpuArray, GpuDecoder, GpuEncoder, ResidentArray};
use crate::magic::FileKind;
use crate::tensor::{self, DType};
use crate::{Backend, Decoder, Limits};
use anyhow::{Result, ensure};
use rayon::prelude::*;
use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;
use std::time::Duration;
use wgpu::BufferUsages as Usage;
use wgpu::util::{BufferInitDescriptor, DeviceExt};

/// Of a file, so much is measured.
const MOST_BYTES: u64 = 512 << 20;

/// Arrays that are coded in one call. Host work runs on the current rayon pool.
#[derive(Default)]
pub struct ArrayBench {
    /// Their elements and types.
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
        let (file, decoder) = (File::open(path)?, Decoder::new(Backend::Cpu)?.with_limits(limits));
        let arrays = match FileKind::of(&head(path)) {
            Some(FileKind::Archive) => Archive::open(file, &decoder)?.first_arrays(MOST_BYTES)?,
            Some(FileKind::Array) => {
                let coded = std::fs::read(path)?;
                vec![(decoder.decode_array(&coded)?, tensor::info(&coded)?.dtype)]
            }
            _ => {
                let mut compressed = Vec::new();
                archive::compress(file.take(MOST_BYTES), &mut compressed, options)?;
                Archive::open(Cursor::new(compressed), &decoder)?.first_arrays(MOST_BYTES)?
            }
        };
        ensure!(arrays.iter().any(|array| !array.0.is_empty()), "there is nothing to measure");
        self.arrays.extend(arrays);
        Ok(())
    }

    /// On the GPU and on the CPU backend, where given, then zstd.
    pub fn run(&self, gpu: Option<&GpuDecoder>, cpu: Option<Backend>) -> Result<Vec<Figure>> {
        let mut figures = Vec::new();
        figures.extend(gpu.map(|gpu| self.gpu(gpu)).transpose()?.into_iter().flatten());
        figures.extend(cpu.map(|backend| self.cpu(backend)).transpose()?.into_iter().flatten());
        figures.extend(self.zstd(1)?.into_iter().chain(self.zstd(3)?));
        Ok(figures)
    }

    fn figure(&self, operation: &'static str, coded: &[Vec<u8>], seconds: f64) -> Figure {
        let bytes = self.arrays.iter().map(|array| array.0.len() as f64).sum();
        Figure {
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

    fn encoded(&self) -> crate::Result<Vec<Vec<u8>>> {
        tensor::encode_batch(&self.arrays).into_iter().collect()
    }

    /// Times `decode` on all arrays at once, each into a slice that is used again.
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

    /// Decoding on a CPU backend, checksums included, and encoding.
    pub fn cpu(&self, backend: Backend) -> Result<[Figure; 2]> {
        let (coded, decoder) = (self.encoded()?, Decoder::new(backend)?);
        let decode =
            self.time_decoding(&coded, |coded, raw| Ok(decoder.decode_array_into(coded, 0, raw)?))?;
        let encode = median_seconds(|| Ok(self.encoded().map(drop)?))?;
        Ok([
            Figure { backend, ..self.figure("decode", &coded, decode) },
            self.figure("encode", &coded, encode),
        ])
    }

    /// The same for zstd, with a frame for each array and no checksum.
    pub fn zstd(&self, level: i32) -> Result<[Figure; 2]> {
        let encoded = || -> std::io::Result<Vec<_>> {
            self.arrays.par_iter().map(|array| zstd::bulk::compress(&array.0, level)).collect()
        };
        let coded = encoded()?;
        let decode = self.time_decoding(&coded, |coded, raw| {
            Ok(zstd::bulk::decompress_to_buffer(coded, raw).map(drop)?)
        })?;
        let encode = median_seconds(|| Ok(encoded().map(drop)?))?;
        Ok([("decode", decode), ("encode", encode)].map(|(operation, seconds)| Figure {
            codec: format!("zstd-{level}"),
            ..self.figure(operation, &coded, seconds)
        }))
    }

    /// From buffer to buffer: decoding, verifying checksums, and encoding with statistics and checksums.
    pub fn gpu(&self, gpu: &GpuDecoder) -> Result<[Figure; 3]> {
        self.gpu_after(gpu, WARM_UP)
    }

    fn gpu_after(&self, gpu: &GpuDecoder, warm_up: Duration) -> Result<[Figure; 3]> {
        let (coded, mut raw, mut rooms) = (self.encoded()?, Vec::new(), Vec::new());
        let mut places = Vec::new();
        for ((bytes, dtype), coded) in self.arrays.iter().zip(&coded) {
            let elements = dtype.elements_in(bytes.len())?;
            let room =
                rooms.len() as u64..rooms.len() as u64 + tensor::max_coded_bytes(*dtype, elements);
            places.push((raw.len() as u64, room.clone(), *dtype, elements));
            raw.extend(bytes);
            raw.resize(raw.len().next_multiple_of(16), 0);
            rooms.extend(coded);
            rooms.resize(room.end as usize, 0);
        }
        let (input, output, room_buffer) =
            (filled(gpu, &raw)?, blank(gpu, raw.len())?, blank(gpu, rooms.len())?);
        let (mut pairs, mut outputs) = (Vec::new(), Vec::new());
        for (at, room, dtype, elements) in places {
            let plain = |buffer| GpuArray::new(buffer, at, dtype, elements);
            pairs.push((plain(&input)?, ResidentArray::new(&room_buffer, room, dtype, elements)?));
            outputs.push(plain(&output)?);
        }

        let prepared = GpuEncoder::from_device(gpu.device().clone(), gpu.queue().clone())
            .prepare_arrays(&pairs)?;
        let encode =
            time_on_gpu(gpu, warm_up, &|encoder, timestamps| prepared.record(encoder, timestamps))?;
        ensure!(holds(gpu, &room_buffer, &rooms)?, "the GPU encoded other bytes");
        let residents: Vec<_> = pairs.iter().map(|pair| &pair.1).collect();
        let reads: Vec<_> = residents
            .iter()
            .zip(&outputs)
            .map(|(coded, output)| ArrayRead::whole(coded, output))
            .collect();
        let decode = time_work(gpu, warm_up, gpu.prepare_reads(&reads, Vec::new())?)?;
        ensure!(holds(gpu, &output, &raw)?, "an array came out wrong on the GPU");
        let verify = time_work(gpu, warm_up / 5, gpu.prepare_checksums(&residents)?)?;
        Ok([("decode", decode), ("verify", verify), ("encode", encode)]
            .map(|(operation, seconds)| on_gpu(gpu, self.figure(operation, &coded, seconds))))
    }

    /// Looking up rows of the first array.
    pub fn gpu_rows(
        &self,
        gpu: &GpuDecoder,
        row_elements: usize,
        numbers: &[u32],
    ) -> Result<Figure> {
        let ((raw, dtype), coded) = (&self.arrays[0], self.encoded()?);
        let rows: Vec<_> = raw.chunks(row_elements * dtype.bytes()).collect();
        let expected: Vec<u8> =
            numbers.iter().flat_map(|&number| rows[number as usize]).copied().collect();
        let (buffer, number_buffer) =
            (blank(gpu, expected.len())?, filled(gpu, bytemuck::cast_slice(numbers))?);
        let output = GpuArray::new(&buffer, 0, *dtype, (numbers.len() * row_elements) as u64)?;
        let table = gpu.upload_arrays(&coded[..1]).remove(0)?;
        let read = ArrayRead::rows(&table, row_elements as u64, &number_buffer, 0, &output);
        let seconds = time_work(gpu, WARM_UP, gpu.prepare_reads(&[read], Vec::new())?)?;
        ensure!(holds(gpu, &buffer, &expected)?, "a row came out wrong");
        let figure = self.figure("gather", &coded, seconds);
        Ok(on_gpu(gpu, Figure { batch: numbers.len(), bytes: expected.len() as f64, ..figure }))
    }
}

/// Runs every shader for arrays on every coding, and compares with the CPU.
pub(super) fn check_arrays(gpu: &GpuDecoder) -> Result<()> {
    let mut arrays = Vec::new();
    for dtype in [DType::U8, DType::BF16, DType::F32, DType::F64] {
        for (top_bits, zeros) in [(0xff, 0), (0x83, 0), (0x83, 128)] {
            let noise = |at: usize| crc32fast::hash(&(at * at).to_le_bytes()) as u8;
            let byte = |at: usize| match (at / dtype.bytes(), (at + 1) % dtype.bytes()) {
                (element, _) if noise(element) < zeros => 0,
                (_, 0) => noise(at + 99) & top_bits,
                _ => noise(at + 99),
            };
            arrays.push(((0..20_001 * dtype.bytes()).map(byte).collect(), dtype));
        }
    }
    ArrayBench { arrays }.gpu_after(gpu, Duration::ZERO).map(drop)
}

fn on_gpu(gpu: &GpuDecoder, figure: Figure) -> Figure {
    Figure { backend: Backend::Gpu, threads: 0, clock: clock(gpu), ..figure }
}

fn blank(gpu: &GpuDecoder, bytes: usize) -> crate::Result<wgpu::Buffer> {
    gpu.link.guarded(|| gpu.link.buffer("bench", bytes as u64, Usage::STORAGE | Usage::COPY_SRC))
}

fn filled(gpu: &GpuDecoder, contents: &[u8]) -> crate::Result<wgpu::Buffer> {
    // Mapping a buffer that was refused panics.
    blank(gpu, contents.len())?;
    let descriptor = BufferInitDescriptor { label: None, contents, usage: Usage::STORAGE };
    gpu.link.guarded(|| gpu.device().create_buffer_init(&descriptor))
}

fn holds(gpu: &GpuDecoder, buffer: &wgpu::Buffer, expected: &[u8]) -> Result<bool> {
    Ok(*pollster::block_on(gpu.link.run(|_| Ok(vec![Download::whole(buffer)])))?[0] == *expected)
}
