//! The calls with which Python codes an archive of CUDA tensors.

use super::api::GpuEncoder;
use super::api::round::{self, Buffers};
use super::arrays::{buffer_of, laid_out, small_gpu};
use super::device::read_buffer;
use crate::archive::bases::{base_of, two_steps};
use crate::archive::files::safetensors;
use crate::support::decoders;
use fastrand::Rng;
use l3_codec::ErrorKind;
use l3_codec::archive::internals::{BaseRange, Coder, Hasher, Ledger};
use l3_codec::archive::{self, Archive, Base, CompressOptions};
use std::io::Cursor;

fn bytes_of(base: &Base, range: Option<&BaseRange>, bytes: u64) -> Vec<u8> {
    let mut own = vec![0; bytes as usize];
    range.into_iter().for_each(|range| base.read(range, &mut own).unwrap());
    own
}

#[test]
fn a_round_writes_the_archive_that_the_cpu_does_and_reads_it_back() {
    let Some(gpu) = small_gpu() else { return };
    let coder = GpuEncoder::from_device(gpu.device().clone(), gpu.queue().clone());
    let [old, new] = two_steps(300_001);
    let (file, base, mut expected) = (safetensors(&new), base_of(safetensors(&old)), Vec::new());
    archive::compress(&file[..], &mut expected, &CompressOptions::default().base(&base)).unwrap();

    let (mut ledger, cuts) = Ledger::plan(&file, file.len() as u64, Some(&base)).unwrap();
    let mut rest = &file[..];
    let pieces = cuts.iter().map(|cut| rest.split_off(..cut.bytes as usize).unwrap().to_vec());
    // The same seed gives the arrays and their bases the same places.
    let (plain, places) = laid_out(&mut Rng::with_seed(1), pieces);
    let bases = cuts.iter().map(|cut| bytes_of(&base, cut.base.as_ref(), cut.bytes));
    let bases = laid_out(&mut Rng::with_seed(1), bases).0;
    let room = vec![0; cuts.iter().map(round::room_for).sum::<u64>() as usize];
    let [plain, bases, coded] = [&plain, &bases, &room].map(|bytes| buffer_of(gpu, bytes));
    let arrays: Vec<_> = places.into_iter().zip(&cuts).collect();
    let results =
        round::encode(&coder, Buffers { plain: &plain, coded: &coded }, &bases, &arrays).unwrap();
    for coder in [Coder::Rans, Coder::Delta, Coder::Base] {
        assert!(results.iter().any(|(encoded, _)| encoded.entry.coder == coder), "{coder:?}");
    }
    let (mut written, coded) = (ledger.header(), read_buffer(gpu, &coded, 0, room.len()));
    for (cut, (encoded, at)) in cuts.iter().zip(results) {
        written.extend(&coded[at as usize..][..ledger.record(cut, encoded) as usize]);
    }
    written.extend(ledger.finish().unwrap().0);
    assert!(written == expected);

    let archive = Archive::open(Cursor::new(&written), decoders()[1]).unwrap().with_base(&base);
    let stored =
        archive.arrays_of(&Vec::from_iter(new.iter().map(|tensor| tensor.0))).unwrap().concat();
    let random = &mut Rng::with_seed(2);
    let coded = stored
        .iter()
        .map(|array| written[array.coded.start as usize..array.coded.end as usize].to_vec());
    let (coded, coded_places) = laid_out(random, coded);
    let bases =
        stored.iter().map(|array| bytes_of(&base, array.base.as_ref(), array.entry.decoded_bytes));
    let (bases, places) = laid_out(random, bases);
    let arrays: Vec<_> =
        places.iter().copied().zip(coded_places).map(<[u64; 2]>::from).zip(&stored).collect();
    let decode = |bases: &[u8]| {
        let (plain, coded, mut hasher) =
            (buffer_of(gpu, bases), buffer_of(gpu, &coded), Hasher::new());
        let outcomes =
            round::decode(gpu, Buffers { plain: &plain, coded: &coded }, &arrays).unwrap();
        let conclude = |(array, outcome)| archive.conclude(&mut hasher, array, outcome);
        let results: Vec<_> = stored.iter().zip(outcomes).map(conclude).collect();
        (results, read_buffer(gpu, &plain, 0, bases.len()))
    };
    let (results, decoded) = decode(&bases);
    assert_eq!(results, vec![Ok(()); stored.len()]);
    let pieces = stored
        .iter()
        .zip(&places)
        .map(|(array, &at)| &decoded[at as usize..][..array.entry.decoded_bytes as usize]);
    assert!(pieces.flatten().eq(new.iter().flat_map(|tensor| &tensor.2)));

    let mut wrong = bases;
    places.iter().for_each(|&at| wrong[at as usize] ^= 1);
    for (array, result) in stored.iter().zip(decode(&wrong).0) {
        let kind = array.entry.coder.needs_base().then_some(ErrorKind::WrongBase);
        assert_eq!(result.err().map(|error| error.kind()), kind, "{array:?}");
    }
}
