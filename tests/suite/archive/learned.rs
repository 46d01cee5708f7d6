//! Archives in learned mode.

use crate::archive::bases::base_of;
use crate::archive::files::{compressed, safetensors, tensors};
use crate::archive::folders::{compress, contents, with_directory, write};
use crate::blocks::prose;
use crate::support::{counting_listener, decoders, gpu_decoder};
use fastrand::Rng;
use l3_codec::archive::internals::Coder;
use l3_codec::archive::{self, Archive, CompressMode, CompressOptions};
use l3_codec::{Backend, Decoder, ErrorKind};
use std::io::Cursor;
use std::ops::ControlFlow;

fn learned() -> CompressOptions {
    CompressOptions::default().mode(CompressMode::Learned)
}

fn open(bytes: &[u8]) -> l3_codec::Result<Archive<Cursor<&[u8]>, &'static Decoder>> {
    Archive::open(Cursor::new(bytes), decoders()[1])
}

fn text(bytes: usize) -> Vec<u8> {
    prose(&mut Rng::with_seed(1), bytes)
}

#[test]
fn every_backend_writes_the_same_archive_and_names_itself() {
    let (plain, plainly) = (text(4000), compressed(&text(4000), &Default::default()));
    let (bytes, summary) = compressed(&plain, &learned());
    assert_eq!((plainly.1.learned_on, summary.learned_on.unwrap()), (None, "the CPU".into()));
    assert!(bytes.len() < plainly.0.len() * 2 / 3 && open(&bytes).unwrap().version() == 2);
    for decoder in [decoders()[0]].into_iter().chain(gpu_decoder()) {
        let (own, summary) = compressed(&plain, &learned().backend(decoder.backend()));
        assert!(own == bytes && summary.learned_on == Some(decoder.to_string()));
        assert!(
            Archive::open(Cursor::new(&bytes), decoder).unwrap().read_original().unwrap() == plain
        );
    }
}

#[test]
fn empty_tiny_constant_and_random_input_work() {
    let options = learned().backend(Backend::Cpu);
    for length in [0, 1, 2, 7, 33] {
        assert!(compressed(&text(length), &options).0.len() < 200);
    }
    assert!(compressed(&vec![b'a'; 30_000], &options).0.len() < 400);
    let mut noise = vec![0; 300_000];
    Rng::with_seed(2).fill(&mut noise);
    assert!(compressed(&noise, &options).0.len() < 300_300);
}

#[test]
fn a_file_that_is_the_same_twice_costs_little_more_than_once() {
    // Without padding, the two halves would be in step: 16 streams of 125 words.
    let mut once = vec![0; 4000];
    Rng::with_seed(4).fill(&mut once);
    assert!(compressed(&once.repeat(2), &learned()).0.len() < 5500);
}

#[test]
fn floats_keep_their_coder_and_each_other_tensor_is_a_block() {
    let mut all = tensors(100_000);
    all.extend([("tokens", "I32", text(8000)), ("labels", "U8", text(5000))]);
    let file = safetensors(&all);
    let (bytes, summary) = compressed(&file, &learned());
    assert!(summary.notes[0].contains("floats"), "{:?}", summary.notes);
    let mut archive = open(&bytes).unwrap();
    for (name, coder) in
        [("weight", Coder::Rans), ("tokens", Coder::Learned), ("labels", Coder::Learned)]
    {
        let entry = archive.entries_of(name).unwrap()[0];
        assert!(entry.coder == coder && entry.coded_bytes > 0, "{name}");
    }
    assert!(file.starts_with(&archive.read_header().unwrap()));
    for coded in [
        archive.read_coded("tokens").unwrap().remove(0),
        archive.read_as_one_array("tokens").unwrap(),
    ] {
        assert!(decoders()[1].decode_array(&coded).unwrap() == text(8000));
    }

    // Damage in the last tensor's block spares the others.
    let mut damaged = bytes.clone();
    damaged[archive.arrays_of(&["labels"]).unwrap()[0][0].coded.start as usize + 99] ^= 1;
    let mut archive = open(&damaged).unwrap();
    assert!(archive.read_tensor("tokens").unwrap() == text(8000));
    let error = archive.verify().unwrap_err();
    assert!(
        error.kind() == ErrorKind::Corrupt && error.to_string().contains("\"labels\""),
        "{error}"
    );
}

#[test]
fn a_folders_files_share_a_block() {
    let (work, all) = (tempfile::tempdir().unwrap(), text(20_000));
    let (root, restored) = (work.path().join("notes"), work.path().join("back"));
    let names = Vec::from_iter((0..20).map(|number| format!("{}/{number:02}.txt", number / 7)));
    write(&root, &Vec::from_iter(names.iter().map(String::as_str).zip(all.chunks(1000))));
    // The block goes on after these tensors, some of which have blocks of their own.
    let model = safetensors(&[tensors(100), vec![("tokens", "I32", vec![1; 999])]].concat());
    write(&root, &[("1/empty", b""), ("1/08.model", &model)]);
    let (bytes, _) = compress(&root, &learned());
    assert!(bytes.len() < compressed(&all, &learned()).0.len() + 4500);
    assert_eq!(
        open(&bytes).unwrap().learned_bytes() / 1000,
        (all.len() + model.len() - 700) as u64 / 1000
    );
    open(&bytes).unwrap().decompress_folder(&restored).unwrap();
    assert!(contents(&restored) == contents(&root));

    // A block has exactly the bytes of its arrays, and only a learned array goes on from another.
    let shorter = with_directory(&bytes, "[1000,0,", "[999,0,");
    assert_eq!(open(&shorter).unwrap().verify().unwrap_err().kind(), ErrorKind::Corrupt);
    for (old, new) in [
        ("\"learned\"", "\"rans\""),
        ("\"learned\"", "\"learned\",0"),
        ("\"learned\"]]", "\"learned\"]],\"name\":\"a\",\"type\":\"U8\",\"shape\":[]"),
    ] {
        assert_eq!(
            open(&with_directory(&bytes, old, new)).unwrap_err().kind(),
            ErrorKind::Corrupt,
            "{new}"
        );
    }
}

#[test]
fn a_learned_archive_can_be_a_base_and_can_have_one() {
    let old = text(30_000);
    let base = base_of(compressed(&old, &learned()).0);
    let (mut patched, shifted) = (old.clone(), [&b"!"[..], &old[..29_999]].concat());
    patched[500] ^= 1;
    let mut overwritten = old.clone();
    Rng::with_seed(3).fill(&mut overwritten[..4500]);
    // A change in place is a delta. Text that has moved is not, so it is learned anew.
    for (new, needs_base, most) in
        [(patched, true, 600), (overwritten, true, 7000), (shifted, false, 9000)]
    {
        let mut bytes = Vec::new();
        archive::compress(&new[..], &mut bytes, &learned().base(&base)).unwrap();
        let mut archive = open(&bytes).unwrap().with_base(&base);
        assert!(
            archive.needed_base().is_some() == needs_base && bytes.len() < most,
            "{}",
            bytes.len()
        );
        assert!(archive.read_original().unwrap() == new);
    }
}

#[test]
fn progress_adds_up_and_can_stop_a_block() {
    let mut all = tensors(1000);
    all.push(("tokens", "I32", text(30_000)));
    let (file, (listener, done)) = (safetensors(&all), counting_listener());
    let (bytes, _) = compressed(&file, &learned().progress(listener));
    assert_eq!(done(), file.len() as u64);
    let (mut archive, (listener, done)) = (open(&bytes).unwrap(), counting_listener());
    archive.set_progress(listener);
    archive.verify().unwrap();
    assert_eq!(done(), file.len() as u64);

    let early = || {
        let (listener, done) = counting_listener();
        move |bytes| {
            assert!(listener(bytes).is_continue() && done() < 20_000);
            if done() < 10_000 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        }
    };
    let stopped = archive::compress(&file[..], Vec::new(), &learned().progress(early()));
    let mut archive = open(&bytes).unwrap();
    archive.set_progress(early());
    assert_eq!(
        [stopped.unwrap_err().kind(), archive.verify().unwrap_err().kind()],
        [ErrorKind::Stopped; 2]
    );
}
