//! Deltas from buffer to buffer.

use super::api::{GpuArray, GpuDecoder, GpuEncoder, ResidentArray};
use super::arrays::{buffer_of, first_difference, laid_out, small_gpu};
use super::device::{encoder, read_buffer, run};
use crate::arrays::gaussian;
use crate::deltas::{Pair, damage_behind_checksum, random_pair, stepped};
use crate::oracle::UNTOUCHED;
use fastrand::Rng;
use l3_codec::ErrorKind;
use l3_codec::tensor::{self, DType};

fn coder_for(gpu: &GpuDecoder) -> GpuEncoder {
    GpuEncoder::from_device(gpu.device().clone(), gpu.queue().clone())
}

/// Encodes the deltas and applies them in one submission, and compares every byte of both outputs.
fn round_trip(gpu: &GpuDecoder, random: &mut Rng, pairs: &[Pair]) {
    let room = |pair: &Pair| tensor::max_delta_bytes(pair.dtype, pair.elements());
    let (news, new_offsets) = laid_out(random, pairs.iter().map(|pair| pair.new.clone()));
    let (mut bases, base_offsets) = laid_out(random, pairs.iter().map(|pair| pair.base.clone()));
    let (mut coded, offsets) =
        laid_out(random, pairs.iter().map(|pair| vec![UNTOUCHED; room(pair) as usize]));
    let [new_buffer, base_buffer, rooms] =
        [&news, &bases, &coded].map(|bytes| buffer_of(gpu, bytes));
    let sizes = buffer_of(gpu, &vec![0; 4 + 4 * pairs.len()]);

    let (mut deltas, mut expected_sizes) = (Vec::new(), Vec::new());
    for (number, pair) in pairs.iter().enumerate() {
        let plain = |buffer, at| GpuArray::new(buffer, at, pair.dtype, pair.elements()).unwrap();
        let (at, base_at, expected) = (offsets[number], base_offsets[number], pair.delta());
        let resident = ResidentArray::new(&rooms, at..at + room(pair), pair.dtype, pair.elements());
        deltas.push((
            plain(&new_buffer, new_offsets[number]),
            plain(&base_buffer, base_at),
            resident.unwrap(),
        ));
        coded[at as usize..][..expected.len()].copy_from_slice(&expected);
        bases[base_at as usize..][..pair.new.len()].copy_from_slice(&pair.new);
        expected_sizes.push(expected.len() as u32);
    }
    let mut commands = encoder(gpu);
    let updates: Vec<_> =
        deltas.iter().map(|(_, base, delta)| (delta.clone(), base.clone())).collect();
    let statuses = [
        coder_for(gpu).record_deltas(&mut commands, &deltas, &sizes, 4),
        gpu.record_deltas(&mut commands, &updates),
    ];
    gpu.queue().submit([commands.finish()]);

    let sizes: Vec<u32> =
        bytemuck::pod_collect_to_vec(&read_buffer(gpu, &sizes, 4, 4 * pairs.len()));
    assert_eq!(sizes, expected_sizes);
    assert_eq!(first_difference(gpu, &rooms, &coded), None);
    for status in statuses {
        assert_eq!(status.unwrap().wait(), vec![Ok(()); pairs.len()]);
    }
    assert_eq!(first_difference(gpu, &base_buffer, &bases), None);
}

#[test]
fn the_gpu_writes_the_deltas_that_the_cpu_does_and_applies_them_in_place() {
    let Some(gpu) = small_gpu() else { return };
    let random = &mut Rng::with_seed(1);
    for (count, most_blocks) in [(150, 3), (6, 50)] {
        let mut pairs: Vec<_> = (0..count).map(|_| random_pair(random, most_blocks)).collect();
        pairs.push(Pair { dtype: DType::F32, base: Vec::new(), new: Vec::new() });
        round_trip(gpu, random, &pairs);
    }
}

#[test]
fn a_base_larger_than_a_binding_is_updated_but_a_room_that_large_is_refused() {
    let Some(gpu) = small_gpu() else { return };
    let (random, dtype) = (&mut Rng::with_seed(2), DType::BF16);
    let base = gaussian(random, dtype, 4_500_001);
    let pair = Pair { dtype, new: stepped(random, dtype, &base, 1e-4), base };
    let [new, base, delta] =
        [&pair.new, &pair.base, &pair.delta()].map(|bytes| buffer_of(gpu, bytes));
    let plain = |buffer| GpuArray::new(buffer, 0, dtype, pair.elements()).unwrap();
    let resident = |buffer: &super::api::wgpu::Buffer| {
        ResidentArray::new(buffer, 0..buffer.size(), dtype, pair.elements()).unwrap()
    };
    assert_eq!(
        run(gpu, |commands| gpu.record_deltas(commands, &[(resident(&delta), plain(&base))])),
        [Ok(())]
    );
    assert!(read_buffer(gpu, &base, 0, pair.new.len()) == pair.new);

    let (room, sizes) = (buffer_of(gpu, &vec![0; 10 << 20]), buffer_of(gpu, &[0; 4]));
    for (room, kind) in [(&room, ErrorKind::TooLarge), (&delta, ErrorKind::InvalidArgument)] {
        let deltas = [(plain(&new), plain(&base), resident(room))];
        let error =
            coder_for(gpu).record_deltas(&mut encoder(gpu), &deltas, &sizes, 0).unwrap_err();
        assert!(error.kind() == kind && error.to_string().starts_with("delta 0: "), "{error}");
    }
}

#[test]
fn a_bad_delta_or_base_is_reported_and_stops_no_other() {
    let Some(gpu) = small_gpu() else { return };
    let (random, mut cases) = (&mut Rng::with_seed(3), Vec::new());
    while cases.len() < 160 {
        let mut pair = random_pair(random, 3);
        let (mut delta, Some(last)) = (pair.delta(), pair.base.len().checked_sub(1)) else {
            continue;
        };
        let (at, bit) = (
            random.usize(..[delta.len().min(40), delta.len()][cases.len() / 4 % 2]),
            1 << random.u32(..8),
        );
        match cases.len() % 4 {
            0 => delta[at] ^= bit,
            1 => pair.base[random.usize(..=last)] ^= bit,
            2 => delta = damage_behind_checksum(random, &delta),
            _ => {}
        }
        cases.push((pair, delta));
    }
    let (coded, offsets) = laid_out(random, cases.iter().map(|case| case.1.clone()));
    let (mut bases, places) = laid_out(random, cases.iter().map(|case| case.0.base.clone()));
    let (coded, buffer) = (buffer_of(gpu, &coded), buffer_of(gpu, &bases));
    let locate = |(((pair, delta), at), &place): ((&(Pair, Vec<u8>), u64), &u64)| {
        let delta =
            ResidentArray::new(&coded, at..at + delta.len() as u64, pair.dtype, pair.elements());
        (delta.unwrap(), GpuArray::new(&buffer, place, pair.dtype, pair.elements()).unwrap())
    };
    let updates: Vec<_> = cases.iter().zip(offsets).zip(&places).map(locate).collect();
    let outcomes = run(gpu, |commands| gpu.record_deltas(commands, &updates));
    let found = read_buffer(gpu, &buffer, 0, bases.len());
    for (number, (pair, delta)) in cases.iter().enumerate() {
        let place = places[number] as usize..places[number] as usize + pair.base.len();
        let expected = tensor::apply_delta(delta, &mut bases[place.clone()]);
        match number % 4 {
            // The host words a damaged header in more ways than the GPU does.
            0 => assert!(outcomes[number].is_err() && expected.is_err(), "case {number}"),
            _ => assert_eq!(outcomes[number], expected, "case {number}"),
        }
        if number % 4 == 2 && expected.is_err() {
            bases[place.clone()].copy_from_slice(&found[place]);
        }
    }
    assert!(found == bases);
}
