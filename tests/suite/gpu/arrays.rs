//! Arrays from buffer to buffer.

use super::api::{ArrayRead, GpuArray, GpuDecoder, GpuEncoder, ResidentArray, wgpu};
use super::device::{decoder_with, encoder, marked_buffer, read_buffer, run};
use crate::arrays::{BLOCK, DTYPES, damage_behind_checksums, gaussian, random_array, random_batch};
use crate::oracle::UNTOUCHED;
use fastrand::Rng;
use l3_codec::ErrorKind;
use l3_codec::tensor::{self, DType};
use std::sync::LazyLock;
use wgpu::BufferUsages as Usage;

/// Opens a decoder whose bindings are so small that arrays of a few megabytes need several.
pub fn small_gpu() -> Option<&'static GpuDecoder> {
    static GPU: LazyLock<Option<GpuDecoder>> = LazyLock::new(|| {
        decoder_with(wgpu::Limits {
            max_storage_buffer_binding_size: 4 << 20,
            max_compute_workgroups_per_dimension: 100,
            ..wgpu::Limits::defaults()
        })
    });
    GPU.as_ref()
}

pub fn buffer_of(gpu: &GpuDecoder, contents: &[u8]) -> wgpu::Buffer {
    let usage = Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST;
    let descriptor = wgpu::util::BufferInitDescriptor { label: None, contents, usage };
    wgpu::util::DeviceExt::create_buffer_init(gpu.device(), &descriptor)
}

/// Joins the parts into one run of bytes, with gaps of a few words between them, and also gives their
/// offsets.
pub fn laid_out(random: &mut Rng, parts: impl Iterator<Item = Vec<u8>>) -> (Vec<u8>, Vec<u64>) {
    let (mut bytes, mut offsets) = (Vec::new(), Vec::new());
    for part in parts {
        let unit = [4, 16][random.usize(..2)];
        bytes.resize(bytes.len().next_multiple_of(unit) + unit * random.usize(..2), UNTOUCHED);
        offsets.push(bytes.len() as u64);
        bytes.extend(part);
    }
    bytes.resize(bytes.len().next_multiple_of(4), UNTOUCHED);
    (bytes, offsets)
}

pub fn first_difference(gpu: &GpuDecoder, buffer: &wgpu::Buffer, expected: &[u8]) -> Option<usize> {
    let found = read_buffer(gpu, buffer, 0, expected.len());
    found.iter().zip(expected).position(|(one, other)| one != other)
}

/// Encodes, verifies and decodes in one submission, and compares every byte of both outputs.
fn round_trip(gpu: &GpuDecoder, coder: &GpuEncoder, random: &mut Rng, batch: &[(Vec<u8>, DType)]) {
    let elements = |(raw, dtype): &(Vec<u8>, DType)| (raw.len() / dtype.bytes()) as u64;
    let room = |array: &(Vec<u8>, DType)| tensor::max_coded_bytes(array.1, elements(array));
    let (raw, raw_offsets) = laid_out(random, batch.iter().map(|array| array.0.clone()));
    let (mut coded, offsets) =
        laid_out(random, batch.iter().map(|array| vec![UNTOUCHED; room(array) as usize]));
    let (input, rooms, output) =
        (buffer_of(gpu, &raw), buffer_of(gpu, &coded), marked_buffer(gpu, raw.len()));
    let sizes = buffer_of(gpu, &vec![0; 4 + 4 * batch.len()]);

    let (mut pairs, mut outputs, mut expected_sizes) = (Vec::new(), Vec::new(), Vec::new());
    for ((array, raw_at), at) in batch.iter().zip(raw_offsets).zip(offsets) {
        let plain = |buffer| GpuArray::new(buffer, raw_at, array.1, elements(array)).unwrap();
        let resident = ResidentArray::new(&rooms, at..at + room(array), array.1, elements(array));
        pairs.push((plain(&input), resident.unwrap()));
        outputs.push(plain(&output));
        let expected = tensor::encode(&array.0, array.1).unwrap();
        coded[at as usize..][..expected.len()].copy_from_slice(&expected);
        expected_sizes.push(expected.len() as u32);
    }
    let mut commands = encoder(gpu);
    coder.record_arrays(&mut commands, &pairs, &sizes, 4).unwrap();
    let residents: Vec<_> = pairs.iter().map(|pair| &pair.1).collect();
    let reads: Vec<_> = residents
        .iter()
        .zip(&outputs)
        .map(|(coded, output)| ArrayRead::whole(coded, output))
        .collect();
    let statuses = [
        gpu.record_array_checksums(&mut commands, &residents),
        gpu.record_arrays(&mut commands, &reads),
    ];
    gpu.queue().submit([commands.finish()]);

    let sizes: Vec<u32> =
        bytemuck::pod_collect_to_vec(&read_buffer(gpu, &sizes, 4, 4 * batch.len()));
    assert_eq!(sizes, expected_sizes);
    assert_eq!(first_difference(gpu, &rooms, &coded), None);
    for status in statuses {
        assert_eq!(status.unwrap().wait(), vec![Ok(()); batch.len()]);
    }
    assert_eq!(first_difference(gpu, &output, &raw), None);
}

#[test]
fn the_gpu_writes_the_bytes_that_the_cpu_does_and_reads_them_back() {
    let Some(gpu) = small_gpu() else { return };
    let coder = GpuEncoder::from_device(gpu.device().clone(), gpu.queue().clone());
    let random = &mut Rng::with_seed(1);
    for (count, most_blocks) in [(250, 3), (12, 70)] {
        let mut batch = random_batch(random, count, most_blocks);
        batch.push((Vec::new(), DType::F32));
        round_trip(gpu, &coder, random, &batch);
    }
    coder.release_memory();
    // Each array is larger than a binding, even when it is coded.
    let large = [
        (gaussian(random, DType::U8, 9_000_001), DType::U8),
        (gaussian(random, DType::F64, 700_001), DType::F64),
        ((0..5_000_002).map(|_| random.u8(..)).collect(), DType::BF16),
    ];
    round_trip(gpu, &coder, random, &large);
}

#[test]
fn ranges_and_rows_equal_the_array() {
    let Some(gpu) = small_gpu() else { return };
    let random = &mut Rng::with_seed(2);
    for (turn, row_elements) in
        [1, 3, 8, 64, 77, 768, BLOCK, 3 * BLOCK + 5].repeat(3).into_iter().enumerate()
    {
        let (dtype, size) = (DTYPES[turn % 7], DTYPES[turn % 7].bytes());
        let rows = (if turn == 5 { 1_400_000 } else { 100_000 }) / row_elements;
        let raw =
            if turn == 5 { gaussian } else { random_array }(random, dtype, rows * row_elements);
        let coded = gpu.upload_arrays(&[tensor::encode(&raw, dtype).unwrap()]).remove(0).unwrap();

        let numbers: Vec<u32> =
            (0..40).map(|_| random.u32(..rows as u32)).chain([0, rows as u32 - 1]).collect();
        let row =
            |&number: &u32| &raw[number as usize * row_elements * size..][..row_elements * size];
        let range = |_| {
            let first = random.usize(..=raw.len() / size);
            first..random.usize(first..=raw.len() / size)
        };
        let ranges: Vec<_> = (0..6).map(range).collect();
        let mut parts: Vec<_> =
            ranges.iter().map(|range| raw[range.start * size..range.end * size].to_vec()).collect();
        parts.push(numbers.iter().flat_map(row).copied().collect());
        let (expected, offsets) = laid_out(random, parts.iter().cloned());

        let output = marked_buffer(gpu, expected.len());
        let place = |(part, at): (&Vec<u8>, u64)| {
            GpuArray::new(&output, at, dtype, (part.len() / size) as u64).unwrap()
        };
        let outputs: Vec<_> = parts.iter().zip(offsets).map(place).collect();
        let numbers =
            buffer_of(gpu, bytemuck::cast_slice(&[&[u32::MAX; 70], &numbers[..]].concat()));
        let reads = ranges
            .iter()
            .zip(&outputs)
            .map(|(range, output)| ArrayRead::range(&coded, range.start as u64, output));
        let reads: Vec<_> = reads
            .chain([ArrayRead::rows(&coded, row_elements as u64, &numbers, 280, &outputs[6])])
            .collect();
        assert_eq!(run(gpu, |commands| gpu.record_arrays(commands, &reads)), vec![Ok(()); 7]);
        assert!(read_buffer(gpu, &output, 0, expected.len()) == expected, "turn {turn}");
    }
}

#[test]
fn damage_in_a_buffer_is_reported_and_stays_in_its_output() {
    let Some(gpu) = small_gpu() else { return };
    let random = &mut Rng::with_seed(3);
    let mut cases = Vec::new();
    for (raw, dtype) in random_batch(random, 80, 3).into_iter().filter(|array| !array.0.is_empty())
    {
        let coded = tensor::encode(&raw, dtype).unwrap();
        for _ in 0..3 {
            let (mut flipped, end) =
                (coded.clone(), if random.bool() { coded.len().min(200) } else { coded.len() });
            flipped[random.usize(..end)] ^= 1 << random.u32(..8);
            let elements = (raw.len() / dtype.bytes()) as u64;
            cases.push((flipped, dtype, elements, false));
            cases.push((damage_behind_checksums(random, &coded), dtype, elements, true));
        }
    }
    let (coded, offsets) = laid_out(random, cases.iter().map(|case| case.0.clone()));
    let (blank, places) =
        laid_out(random, cases.iter().map(|case| vec![0; case.2 as usize * case.1.bytes()]));
    let (coded, output) = (buffer_of(gpu, &coded), buffer_of(gpu, &blank));
    let (mut residents, mut outputs) = (Vec::new(), Vec::new());
    for (((bytes, dtype, elements, _), at), &place) in cases.iter().zip(offsets).zip(&places) {
        residents.push(
            ResidentArray::new(&coded, at..at + bytes.len() as u64, *dtype, *elements).unwrap(),
        );
        outputs.push(GpuArray::new(&output, place, *dtype, *elements).unwrap());
    }
    let reads: Vec<_> = residents
        .iter()
        .zip(&outputs)
        .map(|(coded, output)| ArrayRead::whole(coded, output))
        .collect();
    let checks = run(gpu, |commands| gpu.record_array_checksums(commands, &residents));
    let outcomes = run(gpu, |commands| gpu.record_arrays(commands, &reads));
    let output = read_buffer(gpu, &output, 0, blank.len());
    assert!(blank.iter().zip(&output).all(|(&before, &after)| before == 0 || after == UNTOUCHED));
    for (number, (bytes, dtype, elements, has_valid_checksums)) in cases.iter().enumerate() {
        if !has_valid_checksums {
            assert!(checks[number].is_err(), "case {number}");
            assert!(gpu.upload_arrays(&[bytes])[0].is_err(), "case {number}");
            continue;
        }
        let is_as_stated = tensor::info(bytes)
            .is_ok_and(|info| (info.dtype, info.elements) == (*dtype, *elements));
        match tensor::decode(bytes) {
            Ok(raw) if is_as_stated => {
                assert_eq!(
                    (&checks[number], &outcomes[number]),
                    (&Ok(()), &Ok(())),
                    "case {number}"
                );
                assert!(output[places[number] as usize..].starts_with(&raw), "case {number}");
            }
            Err(error) if is_as_stated => assert_eq!(outcomes[number], Err(error), "case {number}"),
            _ => assert!(outcomes[number].is_err(), "case {number}"),
        }
    }
}

#[test]
fn wrong_arguments_are_errors_that_leave_the_other_reads_alone() {
    let Some(gpu) = small_gpu() else { return };
    let raw = gaussian(&mut Rng::with_seed(4), DType::F32, 1000);
    let coded = gpu.upload_arrays(&[tensor::encode(&raw, DType::F32).unwrap()]).remove(0).unwrap();
    let buffer = marked_buffer(gpu, 4000);
    let output = |offset, dtype, elements| GpuArray::new(&buffer, offset, dtype, elements);
    let (short, halves) =
        (output(0, DType::F32, 20).unwrap(), output(0, DType::F16, 1000).unwrap());
    let inside = GpuArray::new(coded.buffer(), 0, DType::F32, 20).unwrap();
    let numbers = buffer_of(gpu, bytemuck::cast_slice(&[100u32, 99]));
    let reads = [
        ArrayRead::whole(&coded, &short),
        ArrayRead::whole(&coded, &halves),
        ArrayRead::range(&coded, 990, &short),
        ArrayRead::range(&coded, 0, &inside),
        ArrayRead::rows(&coded, 0, &numbers, 0, &short),
        ArrayRead::rows(&coded, 7, &numbers, 0, &short),
        ArrayRead::rows(&coded, 5, &numbers, 0, &short),
        ArrayRead::rows(&coded, 10, &numbers, 0, &short),
    ];
    for result in run(gpu, |commands| gpu.record_arrays(commands, &reads)) {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
    assert_eq!(
        read_buffer(gpu, &buffer, 0, 84),
        [&[UNTOUCHED; 40], &raw[3960..], &[UNTOUCHED; 4]].concat()
    );

    assert!(output(2, DType::U8, 1).is_err() && output(4, DType::F32, 1000).is_err());
    assert_eq!(output(0, DType::F64, u64::MAX).unwrap_err().kind(), ErrorKind::TooLarge);
    let coder = GpuEncoder::from_device(gpu.device().clone(), gpu.queue().clone());
    let pair = (output(0, DType::F32, 1000).unwrap(), coded);
    let error = coder.record_arrays(&mut encoder(gpu), &[pair], &numbers, 0).unwrap_err();
    assert!(error.to_string().starts_with("array 0: it may take 4032 bytes"), "{error}");
}

#[test]
fn a_shader_of_the_applications_reads_an_array_in_place() {
    let Some(gpu) = small_gpu() else { return };
    let own = "
        @group(0) @binding(0) var<storage, read> l3_coded: array<u32>;
        @group(0) @binding(1) var<storage, read_write> output: array<vec4<u32>>;

        @compute @workgroup_size(96)
        fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
            let coded = l3_open(3u, lane, 96u);
            var stream = l3_start(coded, id.x);
            while l3_has_next(&stream) {
                let vector = l3_position(&stream);
                output[vector] = l3_next(coded, &stream);
            }
            if !l3_ended_soundly(coded, &stream) || l3_stream_count(coded) != 120u || l3_element_count(coded) != 115001u {
                output[0] = vec4(0u);
            }
        }";
    let random = &mut Rng::with_seed(5);
    for dtype in [DType::U8, DType::BF16, DType::F32, DType::F64] {
        let pipeline = own_pipeline(gpu, dtype, own);
        for _ in 0..6 {
            let mut raw = random_array(random, dtype, 115_001);
            let coded = [vec![0xff; 12], tensor::encode(&raw, dtype).unwrap()].concat();
            raw.resize(raw.len().next_multiple_of(16), 0);
            assert!(run_own(gpu, &pipeline, &coded, raw.len()) == raw, "{dtype}");
        }
    }
}

fn own_pipeline(gpu: &GpuDecoder, dtype: DType, own: &str) -> wgpu::ComputePipeline {
    let source = wgpu::ShaderSource::Wgsl((tensor::wgsl(dtype) + own).into());
    gpu.device().create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &gpu
            .device()
            .create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    })
}

/// Runs two workgroups of an application's shader, and gives the bytes of its output.
fn run_own(
    gpu: &GpuDecoder,
    pipeline: &wgpu::ComputePipeline,
    coded: &[u8],
    bytes: usize,
) -> Vec<u8> {
    let (coded, output) = (buffer_of(gpu, coded), marked_buffer(gpu, bytes));
    let entries = [(0, &coded), (1, &output)].map(|(binding, buffer)| wgpu::BindGroupEntry {
        binding,
        resource: buffer.as_entire_binding(),
    });
    let layout = &pipeline.get_bind_group_layout(0);
    let group = gpu.device().create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout,
        entries: &entries,
    });
    let mut commands = encoder(gpu);
    let mut pass = commands.begin_compute_pass(&Default::default());
    pass.set_pipeline(pipeline);
    pass.set_bind_group(0, &group, &[]);
    pass.dispatch_workgroups(2, 1, 1);
    drop(pass);
    gpu.queue().submit([commands.finish()]);
    read_buffer(gpu, &output, 0, bytes)
}

#[test]
fn a_shader_of_the_applications_reads_two_arrays_at_once() {
    let Some(gpu) = small_gpu() else { return };
    let own = "
        @group(0) @binding(0) var<storage, read> l3_coded: array<u32>;
        @group(0) @binding(1) var<storage, read_write> output: array<vec4<u32>>;

        @compute @workgroup_size(32)
        fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
            let first = l3_open(1u, lane, 32u);
            var one = l3_start(first, id.x);
            let second = l3_open(l3_coded[0], lane, 32u);
            var other = l3_start(second, id.x);
            while l3_has_next(&one) {
                let vector = l3_position(&one);
                output[vector] = l3_next(first, &one) ^ l3_next(second, &other);
            }
        }";
    let (pipeline, random) = (own_pipeline(gpu, DType::BF16, own), &mut Rng::with_seed(6));
    for _ in 0..6 {
        let raws =
            [gaussian(random, DType::BF16, 40_000), random_array(random, DType::BF16, 40_000)];
        let [first, second] = raws.each_ref().map(|raw| tensor::encode(raw, DType::BF16).unwrap());
        let coded = [&(1 + first.len() as u32 / 4).to_le_bytes()[..], &first, &second].concat();
        let expected: Vec<u8> =
            raws[0].iter().zip(&raws[1]).map(|(one, other)| one ^ other).collect();
        assert!(run_own(gpu, &pipeline, &coded, expected.len()) == expected);
    }
}

#[cfg(feature = "archive")]
#[test]
fn rows_are_looked_up_in_a_table_that_an_archive_holds_in_several_arrays() {
    use l3_codec::archive::{self, Archive};
    let Some(gpu) = small_gpu() else { return };
    let raw = gaussian(&mut Rng::with_seed(7), DType::BF16, 6000 * 768);
    let header = br#"{"table":{"dtype":"BF16","shape":[6000,768],"data_offsets":[0,9216000]}}"#;
    let (header, mut file) =
        ([&(header.len() as u64).to_le_bytes()[..], header].concat(), Vec::new());
    archive::compress(&[&header[..], &raw].concat()[..], &mut file, &Default::default()).unwrap();
    let decoder = l3_codec::Decoder::new(l3_codec::Backend::Cpu).unwrap();
    let mut archive = Archive::open(std::io::Cursor::new(file), decoder).unwrap();
    assert_eq!(
        (archive.read_coded("table").unwrap().len(), archive.read_header()),
        (3, Ok(header))
    );

    let table =
        gpu.upload_arrays(&[archive.read_as_one_array("table").unwrap()]).remove(0).unwrap();
    // The second of these rows crosses the first cut.
    let numbers = [5999u32, 2730, 0];
    let (output, numbers_on_gpu) =
        (marked_buffer(gpu, 3 * 1536), buffer_of(gpu, bytemuck::cast_slice(&numbers)));
    let rows = GpuArray::new(&output, 0, DType::BF16, 3 * 768).unwrap();
    let read = ArrayRead::rows(&table, 768, &numbers_on_gpu, 0, &rows);
    assert_eq!(run(gpu, |commands| gpu.record_arrays(commands, &[read])), [Ok(())]);
    let expected = numbers.map(|number| &raw[number as usize * 1536..][..1536]).concat();
    assert!(read_buffer(gpu, &output, 0, expected.len()) == expected);
}
