//! Archives that hold only the changes from a base.

use crate::archive::files::{Tensors, compressed, safetensors};
use crate::arrays::gaussian;
use crate::deltas::{nudged, stepped};
use crate::support::decoders;
use fastrand::Rng;
use l3_codec::archive::{self, Archive, Base, CompressOptions};
use l3_codec::tensor::{self, DType};
use l3_codec::{Decoder, ErrorKind, Limits};
use std::io::Cursor;

/// Two checkpoints, whose tensors differ in each way that decides on a coder.
pub fn two_steps(elements: usize) -> [Tensors; 2] {
    let random = &mut Rng::with_seed(1);
    let [halves, floats, frozen, unrelated] = [DType::BF16, DType::F32, DType::F16, DType::BF16]
        .map(|dtype| gaussian(random, dtype, elements));
    let mut new = vec![
        ("new", "F32", floats[..400].to_vec()),
        ("stepped", "F32", stepped(random, DType::F32, &floats, 1e-6)),
        ("nudged", "BF16", nudged(random, DType::BF16, &halves, 0.02)),
        ("frozen", "F16", frozen.clone()),
        ("redrawn", "BF16", gaussian(random, DType::BF16, elements)),
        ("reshaped", "U8", vec![5; 99]),
        ("empty", "F32", Vec::new()),
    ];
    let mut old = vec![
        ("reshaped", "U8", vec![5; 100]),
        ("nudged", "BF16", halves),
        ("removed", "U8", vec![1]),
        ("frozen", "F16", frozen),
        ("stepped", "F32", floats),
        ("redrawn", "BF16", unrelated),
        ("empty", "F32", Vec::new()),
    ];
    old.push(("tied", "BF16", old[1].2.clone()));
    new.extend([("tied", "BF16", new[2].2.clone()), ("new and tied", "F32", new[0].2.clone())]);
    [old, new]
}

pub fn base_of(file: Vec<u8>) -> Base {
    Base::from_reader(file, "old.bin", &Limits::default()).unwrap()
}

fn against(base: &Base, file: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let summary =
        archive::compress(file, &mut bytes, &CompressOptions::default().base(base)).unwrap();
    assert!(summary.notes.is_empty() && summary.coded_bytes == bytes.len() as u64);
    bytes
}

fn open(bytes: &[u8]) -> Archive<Cursor<&[u8]>, &'static Decoder> {
    Archive::open(Cursor::new(bytes), decoders()[1]).unwrap()
}

#[test]
fn only_what_changed_is_stored_and_every_backend_restores_it() {
    // The floats take two arrays.
    let [old, new] = two_steps(1_100_001);
    let (file, base) = (safetensors(&new), base_of(safetensors(&old)));
    let bytes = against(&base, &file);
    let mut archive = open(&bytes).with_base(&base);
    let size = |name| {
        let tensor = archive.tensor(name).unwrap();
        tensor.coded_bytes as f64 / tensor.decoded_bytes as f64
    };
    assert!(
        size("frozen") == 0.0
            && size("nudged") < 0.012
            && size("stepped") < 0.3
            && size("redrawn") < 0.68
    );
    assert!(size("tied") == 0.0 && size("new and tied") == 0.0);
    assert_eq!((archive.version(), archive.needed_base().unwrap().0), (2, "old.bin"));
    for (name, _, raw) in &new {
        assert!(archive.read_tensor(name).unwrap() == *raw, "{name}");
        assert!(
            tensor::decode(&archive.read_as_one_array(name).unwrap()).unwrap() == *raw,
            "{name}"
        );
        let coded = archive.read_coded(name).unwrap();
        assert!(
            coded.iter().flat_map(|piece| tensor::decode(piece).unwrap()).eq(raw.iter().copied())
        );
    }
    for decoder in decoders() {
        let archive = Archive::open(Cursor::new(&bytes), decoder).unwrap();
        assert!(archive.with_base(&base).read_original().unwrap() == file, "{decoder}");
    }
}

#[test]
fn a_missing_or_wrong_base_is_refused_by_name() {
    let [old, new] = two_steps(9000);
    let bytes = against(&base_of(safetensors(&old)), &safetensors(&new));
    let hash = open(&bytes).needed_base().unwrap().1;
    let assert_refused = |mut archive: Archive<_, _>, words: &str| {
        let error = archive.read_original().unwrap_err();
        let text = error.to_string();
        assert_eq!(error.kind(), ErrorKind::WrongBase, "{text}");
        assert!([words, "\"old.bin\"", &hash].iter().all(|words| text.contains(words)), "{text}");
        // A tensor that is stored plainly needs no base.
        assert_eq!(archive.read_tensor("reshaped"), Ok(vec![5; 99]));
    };
    assert_refused(open(&bytes), "not given");
    assert_eq!(open(&bytes).verify(), Ok(()));
    for (number, name) in [(1, "nudged"), (3, "frozen"), (4, "stepped")] {
        let (mut flipped, mut short, mut lacking) = (old.clone(), old.clone(), old.clone());
        flipped[number].2[100] ^= 1;
        short[number].2.truncate(100);
        lacking.remove(number);
        // Adding a multiple of CRC-32's polynomial changes no checksum, so only the hash can tell.
        let mut colliding = old.clone();
        let multiple = [0x41, 0x06, 0x71, 0xdb, 0x01];
        colliding[number].2[100..].iter_mut().zip(multiple).for_each(|(byte, term)| *byte ^= term);
        assert_eq!(crc32fast::hash(&colliding[number].2), crc32fast::hash(&old[number].2));
        let wrong =
            [flipped, short, lacking].into_iter().chain((name == "frozen").then_some(colliding));
        wrong.for_each(|wrong| {
            assert_refused(open(&bytes).with_base(&base_of(safetensors(&wrong))), name)
        });
    }
}

#[test]
fn damage_in_the_changes_is_found_even_without_the_base() {
    let [old, new] = two_steps(9000);
    let base = base_of(safetensors(&old));
    let (bytes, random) = (against(&base, &safetensors(&new)), &mut Rng::with_seed(2));
    for _ in 0..200 {
        let mut damaged = bytes.clone();
        damaged[random.usize(..bytes.len())] ^= 1 << random.u32(..8);
        let open = || Archive::open(Cursor::new(&damaged), decoders()[1]);
        assert!(open().and_then(|mut archive| archive.verify()).is_err());
        let error =
            open().and_then(|archive| archive.with_base(&base).read_original()).unwrap_err();
        assert_ne!(error.kind(), ErrorKind::WrongBase, "{error}");
    }
}

#[test]
fn the_same_tensors_serve_as_the_base_in_any_form() {
    let [first, second] = two_steps(1_100_001);
    let mut third = second.clone();
    third[1].2 = stepped(&mut Rng::with_seed(3), DType::F32, &second[1].2, 1e-6);
    let [first, second, third] = [first, second, third].map(|tensors| safetensors(&tensors));
    let first = base_of(first);
    let changes = base_of(against(&first, &second));
    let forms =
        [base_of(compressed(&second, &Default::default()).0), changes.clone().with_base(&first)];
    let bytes = against(&base_of(second), &third);
    for base in forms {
        assert!(against(&base, &third) == bytes);
        assert!(open(&bytes).with_base(&base).read_original().unwrap() == third);
    }
    let error = open(&bytes).with_base(&changes).read_original().unwrap_err();
    assert!(
        error.kind() == ErrorKind::WrongBase && error.to_string().contains("not given"),
        "{error}"
    );
}

#[test]
fn plain_bytes_are_stored_against_plain_bytes_and_an_unlike_base_gets_a_note() {
    let old = gaussian(&mut Rng::with_seed(4), DType::U8, 50_000);
    let (mut new, base) = (old.clone(), base_of(old));
    new[777] ^= 0x55;
    let bytes = against(&base, &new);
    assert!(bytes.len() < 500 && open(&bytes).with_base(&base).read_original() == Ok(new));

    let (bytes, summary) =
        compressed(&safetensors(&two_steps(100)[0]), &CompressOptions::default().base(&base));
    assert!(summary.notes[0].contains("is not used") && open(&bytes).needed_base().is_none());
}

#[test]
fn a_file_that_is_cut_short_still_comes_back() {
    let [old, new] = two_steps(9000);
    let (file, base) = (safetensors(&new), base_of(safetensors(&old)));
    for length in (1000..file.len()).step_by(7001) {
        let mut bytes = Vec::new();
        archive::compress(&file[..length], &mut bytes, &CompressOptions::default().base(&base))
            .unwrap();
        let mut archive = open(&bytes).with_base(&base);
        assert!(archive.read_original().unwrap() == file[..length] && !archive.is_complete());
    }
}

/// A release that finds no tensors in a file's format codes it as plain bytes, as `dtype` does here.
#[test]
fn plain_bytes_find_their_base_whether_or_not_it_has_tensors() {
    let [old, new] = two_steps(400_001).map(|tensors| safetensors(&tensors));
    let mut changed = old.clone();
    changed[old.len() / 2..][..100].copy_from_slice(&new[..100]);
    let as_bytes = CompressOptions::default().dtype(DType::U8);
    let forms = [compressed(&old, &as_bytes).0, compressed(&old, &Default::default()).0, old];
    let bases = forms.map(base_of);
    let archives = bases.each_ref().map(|base| {
        let mut bytes = Vec::new();
        archive::compress(&changed[..], &mut bytes, &as_bytes.clone().base(base)).unwrap();
        bytes
    });
    assert!(
        archives[0].len() < changed.len() / 50 && archives.iter().all(|one| *one == archives[0])
    );
    for base in &bases {
        assert!(open(&archives[0]).with_base(base).read_original().unwrap() == changed);
    }
}
