//! Compressed folders, and the files whose tensors only a seek can find.

use crate::archive::bases::two_steps;
use crate::archive::files::{safetensors, tensors};
use crate::golden::golden;
use crate::support::{counting_listener, decoders};
use l3_codec::archive::{self, Archive, Base, CompressOptions, Source, Summary};
use l3_codec::{Decoder, ErrorKind, Limits};
use std::fs::{self, File};
use std::io::Cursor;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

type Opened = Archive<Cursor<Vec<u8>>, &'static Decoder>;

fn open(bytes: Vec<u8>) -> Opened {
    Archive::open(Cursor::new(bytes), decoders()[1]).unwrap()
}

pub fn write(root: &Path, files: &[(&str, &[u8])]) {
    for (name, bytes) in files {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), bytes).unwrap();
    }
}

/// Each member's path and permissions, and a file's bytes.
pub fn contents(root: &Path) -> Vec<(PathBuf, fs::Permissions, Option<Vec<u8>>)> {
    let entries = walkdir::WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
    let describe = |entry: walkdir::DirEntry| {
        let path = entry.path().strip_prefix(root).unwrap().into();
        (path, entry.metadata().unwrap().permissions(), fs::read(entry.path()).ok())
    };
    entries.map(Result::unwrap).map(describe).collect()
}

pub fn compress(root: &Path, options: &CompressOptions) -> (Vec<u8>, Summary) {
    let mut bytes = Vec::new();
    let summary = archive::compress_folder(root, &mut bytes, options).unwrap();
    (bytes, summary)
}

/// Replaces some text of an archive's directory, and mends its footer.
pub fn with_directory(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let (rest, footer) = bytes.split_last_chunk::<16>().unwrap();
    let (arrays, text) =
        rest.split_at(rest.len() - u64::from_le_bytes(*footer.first_chunk().unwrap()) as usize);
    let text = str::from_utf8(text).unwrap();
    assert!(text.contains(old), "{text}");
    let text = text.replacen(old, new, 1).into_bytes();
    let (length, checksum) =
        ((text.len() as u64).to_le_bytes(), crc32fast::hash(&text).to_le_bytes());
    [arrays, &text, &length, &checksum, &footer[12..]].concat()
}

#[test]
fn a_folder_comes_back_identical_and_its_tensors_are_read_by_name() {
    let (work, all) = (tempfile::tempdir().unwrap(), tensors(50_000));
    let (root, restored) = (work.path().join("model"), work.path().join("deep/back"));
    let (first, second) = (safetensors(&all[..4].to_vec()), safetensors(&all[3..].to_vec()));
    let odd_name = "r\u{e9}sum\u{e9} 100%/.a b";
    write(
        &root,
        &[("1.safetensors", &first), ("2.bin", &second), ("empty", b""), (odd_name, b"{}")],
    );
    fs::create_dir_all(root.join("nothing/within")).unwrap();
    #[cfg(unix)]
    fs::set_permissions(root.join("2.bin"), std::os::unix::fs::PermissionsExt::from_mode(0o500))
        .unwrap();

    let (bytes, summary) = compress(&root, &Default::default());
    assert!(summary.notes.is_empty() && compress(&root, &Default::default()).0 == bytes);
    let mut archive = open(bytes);
    assert_eq!(
        (archive.version(), archive.source(), archive.members().len()),
        (2, Source::Folder, 8)
    );
    let (listener, done) = counting_listener();
    archive.set_progress(listener);
    archive.decompress_folder(&restored).unwrap();
    assert!(contents(&restored) == contents(&root) && done() == summary.decoded_bytes);

    for name in ["1.safetensors:weight", "2.bin:weight"] {
        assert!(archive.read_tensor(name).unwrap() == all[3].2);
    }
    // The second of two equal tensors takes no space.
    assert_eq!(archive.tensor("2.bin:weight").unwrap().coded_bytes, 0);
    assert!(archive.read_tensor(all[1].0).unwrap() == all[1].2);
    assert!(archive.read_tensor("weight").unwrap_err().to_string().contains("FILE:weight"));
    let error = archive.decompress_folder(&restored).unwrap_err();
    assert!(error.to_string().contains("it exists"), "{error}");
}

#[cfg(unix)]
#[test]
fn links_are_followed_with_a_note_and_what_cannot_be_kept_is_refused() {
    use std::os::unix::{ffi::OsStrExt, fs::symlink, net::UnixListener};
    let work = tempfile::tempdir().unwrap();
    let root = work.path().join("snapshot");
    write(work.path(), &[("blobs/0a", &safetensors(&tensors(100))), ("snapshot/config", b"{}")]);
    symlink("../blobs/0a", root.join("model.safetensors")).unwrap();
    let (bytes, summary) = compress(&root, &Default::default());
    assert!(summary.notes[0].contains("symbolic links (1)"));
    open(bytes).decompress_folder(work.path().join("back")).unwrap();
    assert!(contents(&work.path().join("back")) == contents(&root));

    let assert_refused = |odd: &Path, words: &str| {
        let error = archive::compress_folder(&root, Vec::new(), &Default::default()).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
        fs::remove_file(odd).unwrap();
    };
    let odd = root.join("odd");
    for target in ["missing", "."] {
        symlink(target, &odd).unwrap();
        assert_refused(&odd, "odd");
    }
    drop(UnixListener::bind(&odd).unwrap());
    assert_refused(&odd, "odd is neither");
    let latin = root.join(std::ffi::OsStr::from_bytes(b"caf\xe9"));
    // Some file systems refuse such a name themselves.
    if fs::write(&latin, b"").is_ok() {
        assert_refused(&latin, "not Unicode");
    }
}

#[test]
fn a_folder_that_is_damaged_or_leads_elsewhere_leaves_nothing_behind() {
    let work = tempfile::tempdir().unwrap();
    write(work.path(), &[("in/a", b"one"), ("in/b", &safetensors(&tensors(9000)))]);
    let (bytes, before) =
        (compress(&work.path().join("in"), &Default::default()).0, contents(work.path()));
    let mut damaged = bytes.clone();
    damaged[bytes.len() / 2] ^= 1;
    let absolute = serde_json::to_string(&work.path().join("x")).unwrap();
    let paths = [
        r#""../x""#,
        r#""..""#,
        r#"".."},{"path":"../x""#,
        r#""/x""#,
        r#""c/../../x""#,
        r#""./x""#,
        r#""c//x""#,
        r#""""#,
        r#""b""#,
        r#""x\u0000""#,
        &absolute,
    ];
    for bytes in
        paths.map(|path| with_directory(&bytes, r#""a""#, path)).into_iter().chain([damaged])
    {
        let archive = Archive::open(Cursor::new(bytes), decoders()[1]);
        archive.and_then(|mut own| own.decompress_folder(work.path().join("out"))).unwrap_err();
        assert!(contents(work.path()) == before);
    }
    for (old, new, words) in [
        (r#""parts":1}"#, r#""parts":2}"#, "damaged"),
        (r#""path":"""#, r#""path":"c""#, "damaged"),
        (r#""path":"a""#, r#""path":"b""#, "damaged"),
        (r#""path":"b""#, r#""path":"a/b""#, "damaged"),
        (r#""rans"]"#, r#""rans",0]"#, "damaged"),
        (r#""rans"]"#, r#""delta"]"#, "damaged"),
        (r#""rans"]"#, r#""later"]"#, "the coder \"later\""),
    ] {
        let error = Archive::open(Cursor::new(with_directory(&bytes, old, new)), decoders()[1])
            .unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_folder_is_stored_against_one_that_is_sharded_otherwise() {
    let (work, [old, new]) = (tempfile::tempdir().unwrap(), two_steps(50_000));
    let path = |name| work.path().join(name);
    let shard = |tensors: &[_]| safetensors(&tensors.to_vec());
    let vocabulary = &old[4].2[..];
    write(&path("old"), &[("model", &shard(&old)), ("vocabulary", vocabulary)]);
    write(
        &path("new"),
        &[("1", &shard(&new[..2])), ("2", &shard(&new[2..])), ("vocabulary", vocabulary)],
    );
    fs::write(path("old.l3z"), compress(&path("old"), &Default::default()).0).unwrap();
    let [folder, packed] =
        ["old", "old.l3z"].map(|name| Base::open(path(name), &Limits::default()).unwrap());
    let (bytes, summary) = compress(&path("new"), &CompressOptions::default().base(&folder));
    assert!(summary.coded_bytes < summary.decoded_bytes / 4);
    assert_eq!(open(bytes.clone()).needed_base().unwrap().0, "old");
    open(bytes).with_base(&packed).decompress_folder(path("back")).unwrap();
    assert!(contents(&path("back")) == contents(&path("new")));

    // An archive against a base that changes meanwhile could never be read.
    let changing = path("old/vocabulary");
    let options = CompressOptions::default().base(&folder).progress(move |_| {
        File::options().write(true).open(&changing).unwrap().set_len(1 << 20).unwrap();
        ControlFlow::Continue(())
    });
    let error = archive::compress_folder(path("new"), Vec::new(), &options).unwrap_err();
    assert!(error.to_string().contains("changed while it was read"), "{error}");
    let options = CompressOptions::default().progress(|_| ControlFlow::Break(()));
    let error = archive::compress_folder(path("new"), Vec::new(), &options).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Stopped);
}

/// The golden archives hold files that PyTorch and NumPy wrote.
#[test]
fn the_tensors_of_torch_and_npz_files_are_found_in_a_file_but_not_in_a_stream() {
    let work = tempfile::tempdir().unwrap();
    let (path, options) = (work.path().join("misnamed.txt"), CompressOptions::default());
    let compress = |original: &[u8]| {
        let mut bytes = Vec::new();
        fs::write(&path, original).unwrap();
        let summary =
            archive::compress_file(File::open(&path).unwrap(), &mut bytes, &options).unwrap();
        let mut archive = open(bytes);
        assert!(archive.read_original().unwrap() == original && archive.version() == 1);
        (archive, summary.notes)
    };
    for name in ["archives/torch.l3z", "archives/torch-legacy.l3z", "archives/npz.l3z"] {
        let mut expected = open(golden(name).remove(0).1);
        let original = expected.read_original().unwrap();
        let (archive, notes) = compress(&original);
        assert!(
            notes.is_empty()
                && archive.source() == expected.source()
                && archive.tensors().eq(expected.tensors())
        );
        let (archive, notes) = compress(&original[..original.len() * 2 / 3]);
        assert!(notes.len() == 1 && !archive.is_complete(), "{name}: {notes:?}");
        let summary = archive::compress(&original[..], Vec::new(), &options).unwrap();
        assert!(summary.notes[0].contains("not in a stream"));
    }
    let mut tied = open(golden("archives/torch.l3z").remove(0).1);
    assert_eq!(tied.tensor("model.head.weight").unwrap().name, "model.embedding.weight");
    assert_eq!(tied.read_tensor("model.head.weight"), tied.read_tensor("model.embedding.weight"));
}

#[test]
fn a_pickle_that_repeats_a_long_key_is_given_up_on() {
    let legacy = open(golden("archives/torch-legacy.l3z").remove(0).1).read_original().unwrap();
    // These are the file's first pickle three times, a dict with a million long keys, and no storages.
    let (key, keys) = ([b'k'; 1024], b"h\0".repeat(2_000_000));
    let file =
        [&legacy[..15].repeat(3)[..], b"}X\0\x04\0\0", &key, b"q\x000(", &keys, b"u.]."].concat();
    let work = tempfile::tempdir().unwrap();
    write(work.path(), &[("long.pt", &file)]);
    assert!(compress(work.path(), &Default::default()).1.notes[0].contains("too long"));
}
