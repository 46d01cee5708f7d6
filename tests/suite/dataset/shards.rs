//! Pairing, packing, indexing and unpacking.

use crate::dataset::*;
use crate::support::*;
use l3_codec::convert::{self, Format};
use l3_codec::dataset::{self, Dataset, Event, Fields, PackOptions, Report, UnpackOptions};
use l3_codec::{ErrorKind, PixelType};
use std::fs;
use std::ops::ControlFlow;

fn keys(dataset: &Dataset) -> Vec<&str> {
    (0..dataset.len()).map(|sample| dataset.key(sample).unwrap()).collect()
}

/// The report, and a line for each event but progress.
pub fn heard(
    job: impl FnOnce(&mut dyn FnMut(Event) -> ControlFlow<()>) -> l3_codec::Result<Report>,
) -> (Report, Vec<String>) {
    let mut lines = Vec::new();
    let report = job(&mut |event| {
        lines.extend((!matches!(event, Event::Progress { .. })).then(|| format!("{event:?}")));
        ControlFlow::Continue(())
    });
    (report.unwrap(), lines)
}

pub fn unpack(tree: &Tree, to: &str) -> (Report, Vec<String>) {
    heard(|listener| {
        dataset::unpack(tree.path("shards"), tree.path(to), &Default::default(), listener)
    })
}

#[test]
fn patterns_pair_files_and_the_rest_is_reported() {
    let tree = Tree::new();
    for name in [
        "x/a.b.PNG",
        "x/a.b_mask.png",
        "x/b.png",
        "x/b_mask.png",
        "x/b.jpg",
        "lone.png",
        "x/._b.png",
        "notes.txt",
    ] {
        tree.write(&format!("in/{name}"), b"");
    }
    let fields = Fields::default().field("image", "*.*").field("mask", "./*_mask.png");
    let dataset = Dataset::from_folder(tree.path("in"), &fields).unwrap();
    assert_eq!(keys(&dataset), ["x/a.b", "x/b"]);
    assert_eq!(dataset.unpaired(), ["lone.png", "notes.txt", "x/b.png"]);

    let refusal = |name, pattern| {
        Dataset::from_folder(tree.path("in"), &fields.clone().field(name, pattern))
            .unwrap_err()
            .to_string()
    };
    assert!(refusal("Depth", "*").contains("a-z") && refusal("mask", "*").contains("taken"));
    assert!(
        refusal("depth", "*/*.png").contains("one *")
            && refusal("depth", "a.png").contains("one *")
    );
    assert!(refusal("depth", "d/*.png").contains("no file matches \"d/*.png\""));
}

#[test]
fn every_file_comes_back_under_its_own_name() {
    let tree = Tree::new();
    let image = image_from(33, 20, PixelType::RGB8, |x, y, channel| x * y + channel);
    let file = |format| convert::write(&image, format).unwrap().bytes;
    let mut jpeg = Vec::new();
    image::DynamicImage::from(image.clone())
        .write_to(&mut std::io::Cursor::new(&mut jpeg), image::ImageFormat::Jpeg)
        .unwrap();
    let long = format!("dogs/{}/é 100%.2e.png", "long".repeat(50));
    let files = [
        ("cats/a.PNG", file(Format::Png)),
        ("cats/is-png.jpg", file(Format::Png)),
        ("cats/no-extension", file(Format::Qoi)),
        (long.as_str(), file(Format::Png)),
        ("dogs/b.tif", file(Format::Tiff)),
        ("dogs/c.pam", file(Format::Pam)),
        ("dogs/d.webp", file(Format::WebP)),
        ("dogs/e.jpeg", jpeg.clone()),
        ("dogs/f.l3", l3_codec::encode(&image, &Default::default()).unwrap()),
        ("dogs/damaged.png", file(Format::Png)[..60].to_vec()),
        (if cfg!(unix) { "__x__/a\n\\b.bmp" } else { "__x__/a.bmp" }, file(Format::Bmp)),
        ("no-class.png", file(Format::Png)),
        ("dogs/large.bin", (0..3 << 20).map(|at: u32| (at % 251) as u8).collect()),
        (".git/empty", Vec::new()),
    ];
    files.iter().for_each(|(name, bytes)| tree.write(&format!("in/{name}"), bytes));
    let options = PackOptions::default().fields(Fields::default().classes(true)).shard_bytes(9000);
    let (report, lines) =
        heard(|listener| dataset::pack(tree.path("in"), tree.path("shards"), &options, listener));
    assert_eq!(
        (report.samples, report.files, report.unpaired, report.failed),
        (11, 14, 1, 1),
        "{lines:?}"
    );
    assert!(
        lines.len() == 2 && lines[0].contains("no-class.png") && lines[1].contains("damaged.png")
    );
    assert!(report.shards > 3);

    let dataset = Dataset::open(tree.path("shards")).unwrap();
    let folder = Dataset::from_folder(tree.path("in"), &Fields::default().classes(true)).unwrap();
    assert_eq!(keys(&dataset), keys(&folder));
    assert_eq!(dataset.classes(), ["__x__", "cats", "dogs"]);
    for (sample, key) in keys(&dataset).into_iter().enumerate() {
        assert!(key.starts_with(&dataset.classes()[dataset.class(sample).unwrap()]));
        let file = dataset.read(sample, "image").unwrap();
        match key {
            "dogs/e" => assert_eq!(file, jpeg),
            "dogs/damaged" => assert_eq!(file.len(), 60),
            _ => assert_eq!(l3_codec::decode(&file).as_ref(), Ok(&image), "{key}"),
        }
    }

    let (report, lines) = unpack(&tree, "out");
    assert_eq!((report.samples, report.files, lines.len()), (11, 14, 0));
    assert_eq!(tree.contents("out"), tree.contents("in"));
    assert_eq!(unpack(&tree, "out").0.failed, 14);
    let force = UnpackOptions::default().force(true);
    assert_eq!(
        dataset::unpack(tree.path("shards"), tree.path("out"), &force, go_on).unwrap().failed,
        0
    );
}

#[test]
fn a_stopped_pack_goes_on_to_the_same_bytes() {
    let tree = Tree::of_streets(12);
    let options = PackOptions::default().fields(street_fields()).shard_bytes(20_000);
    let pack = |output: &str, options: &PackOptions, files: usize| {
        let mut steps = 0..files;
        dataset::pack(tree.path("in"), tree.path(output), options, |_| {
            steps.next().map_or(ControlFlow::Break(()), |_| ControlFlow::Continue(()))
        })
    };
    let whole = pack("whole", &options, 99).unwrap();
    assert_eq!(pack("shards", &options, 20).unwrap_err().kind(), ErrorKind::Stopped);
    for error in [
        Dataset::open(tree.path("shards")).unwrap_err(),
        dataset::reindex(tree.path("shards")).unwrap_err(),
    ] {
        assert!(error.to_string().contains("is missing"), "{error}");
    }
    assert!(
        (1..whole.shards)
            .contains(&pack("shards", &options.clone().threads(1), 99).unwrap().resumed)
    );
    assert_eq!(tree.contents("shards"), tree.contents("whole"));

    // Other input needs `force`, and the shards stay until it is through.
    tree.write("in/labels/00.txt", b"changed");
    assert!(pack("shards", &options, 99).unwrap_err().to_string().contains("--force"));
    let forced = options.force(true).shard_bytes(30_000);
    pack("shards", &forced, 20).unwrap_err();
    assert_eq!(Dataset::open(tree.path("shards")).unwrap().read(0, "label").unwrap(), b"label 0");
    let report = pack("shards", &forced, 99).unwrap();
    assert!(report.resumed > 0 && tree.contents("shards").len() == report.shards + 1);
    assert_eq!(Dataset::open(tree.path("shards")).unwrap().read(0, "label").unwrap(), b"changed");

    // Shards within the dataset are no part of it.
    assert_eq!([0, 1].map(|_| pack("in/shards", &forced, 99).unwrap().files), [36; 2]);
}

#[test]
fn the_index_is_checked_and_can_be_rebuilt() {
    let tree = Tree::of_streets(3);
    tree.pack();
    let (folder, path) = (tree.path("shards"), tree.path("shards/index.l3i"));
    let index = fs::read(&path).unwrap();
    for at in 0..index.len() {
        let mut damaged = index.clone();
        damaged[at] ^= 0x81;
        for bytes in [&damaged[..], &index[..at]] {
            fs::write(&path, bytes).unwrap();
            assert!(Dataset::open(&folder).unwrap_err().to_string().contains("index.l3i"));
        }
        // Behind a valid checksum it may be another valid index, and must never panic.
        let end = damaged.len() - 4;
        fs::write(
            &path,
            [&damaged[..end], &crc32fast::hash(&damaged[..end]).to_le_bytes()].concat(),
        )
        .unwrap();
        if let Ok(dataset) = Dataset::open(&folder) {
            (0..dataset.len()).for_each(|sample| drop(dataset.read(sample, "label")));
        }
    }
    fs::remove_file(&path).unwrap();
    assert!(Dataset::open(&folder).unwrap_err().to_string().contains("l3 index"));
    dataset::reindex(&folder).unwrap();
    assert_eq!(fs::read(&path).unwrap(), index);
}

#[test]
fn damage_to_a_shard_gives_no_wrong_file_and_spares_the_others() {
    let tree = Tree::of_streets(2);
    tree.pack();
    let path = tree.path("shards/shard-000000-of-000001.tar");
    let (shard, valid) = (fs::read(&path).unwrap(), tree.contents("in"));
    let used: Vec<_> = (0..shard.len()).filter(|&at| shard[at] != 0).collect();
    let mut archive = tar::Archive::new(&shard[..]);
    let entries = archive.entries().unwrap().flatten().skip(1);
    let ends: Vec<_> =
        entries.map(|file| (file.raw_file_position() + file.size()) as usize).collect();
    let mut random = fastrand::Rng::with_seed(80);
    for round in 0..150 {
        let (mut damaged, at) = (shard.clone(), random.choice(&used).copied().unwrap());
        match round % 5 {
            0 => damaged.truncate(at),
            _ => damaged[at] ^= 1 << random.u32(..8),
        }
        fs::write(&path, damaged).unwrap();
        let output = format!("out{round}");
        let (report, restored) = (unpack(&tree, &output).0, tree.contents(&output));
        assert!(restored.iter().all(|(name, bytes)| valid.get(name) == Some(bytes)), "byte {at}");
        assert!(report.failed > 0 || restored.len() == valid.len(), "byte {at}");
        let spared = if round % 5 == 0 { ends.partition_point(|&end| end <= at) } else { 5 };
        assert!(restored.len() >= spared, "byte {at}");
        let verified = dataset::verify(tree.path("shards"), &Default::default(), go_on).unwrap();
        assert!(verified.failed >= report.failed, "byte {at}");
    }
}

/// Packs flat images, so that all shards have the same length and offsets.
fn pack_flat(tree: &Tree, names: &[&str], output: &str) {
    fs::remove_dir_all(tree.path("in")).ok();
    for name in names {
        let image = image_from(8, 8, PixelType::GRAY8, |_, _, _| name.as_bytes()[0].into());
        tree.write(&format!("in/{name}.png"), &convert::write(&image, Format::Png).unwrap().bytes);
    }
    let options = PackOptions::default().shard_bytes(1).force(true);
    dataset::pack(tree.path("in"), tree.path(output), &options, go_on).unwrap();
}

#[test]
fn a_shard_in_the_place_of_another_is_refused() {
    let name = |shard| format!("shard-00000{shard}-of-000002.tar");
    for (intruder, cause) in [
        (format!("shards/{}", name(0)), "packed as shard 0"),
        (format!("other/{}", name(1)), "different sets"),
    ] {
        let tree = Tree::new();
        pack_flat(&tree, &["a", "b"], "shards");
        pack_flat(&tree, &["c", "d"], "other");
        let (folder, dataset) = (tree.path("shards"), Dataset::open(tree.path("shards")).unwrap());
        fs::copy(tree.path(&intruder), folder.join(name(1))).unwrap();

        assert!(dataset.read(1, "image").unwrap_err().to_string().contains("replaced"));
        assert!(dataset::reindex(&folder).unwrap_err().to_string().contains(cause));
        let force = UnpackOptions::default().force(true);
        for (_, lines) in [
            heard(|listener| dataset::verify(&folder, &force, listener)),
            heard(|listener| dataset::unpack(&folder, tree.path("out"), &force, listener)),
        ] {
            // A copy of a shard also holds its files a second time.
            let others = lines[1..].iter().filter(|line| !line.contains("written already"));
            assert!(lines[0].contains(cause) && others.count() == 0, "{lines:?}");
        }
    }
}

#[test]
fn packing_again_mends_a_shard_and_names_damaged_images_again() {
    let tree = Tree::of_streets(6);
    tree.write("in/masks/05_ids.png", b"");
    tree.pack();
    let (valid, options) =
        (tree.contents("shards"), PackOptions::default().fields(street_fields()));
    let (name, shard) = valid.iter().nth(1).unwrap();
    let mut shard = shard.clone();
    let at = shard.windows(7).position(|bytes| bytes == b"label 0").unwrap();
    shard[at] ^= 1;
    fs::write(tree.path("shards").join(name), shard).unwrap();

    let options = options.shard_bytes(50_000);
    for written in [1, 0] {
        let (report, lines) = heard(|listener| {
            dataset::pack(tree.path("in"), tree.path("shards"), &options, listener)
        });
        assert_eq!((report.shards - report.resumed, report.failed), (written, 1));
        assert!(lines.last().unwrap().contains("05_ids.png"), "{lines:?}");
        assert_eq!(tree.contents("shards"), valid);
    }
    let (_, lines) =
        heard(|listener| dataset::verify(tree.path("shards"), &Default::default(), listener));
    assert!(lines.len() == 1 && lines[0].contains("05_ids.png"), "{lines:?}");
    assert_eq!((unpack(&tree, "out").0.failed, tree.contents("out")), (0, tree.contents("in")));
}

#[test]
fn a_damaged_class_number_is_found_and_mended() {
    let tree = Tree::new();
    let file = l3_codec::encode(&street(0)[0], &Default::default()).unwrap();
    ["in/a/1.l3", "in/a b/1.l3", "in/b/1.l3"].iter().for_each(|name| tree.write(name, &file));
    let options = PackOptions::default().fields(Fields::default().classes(true));
    let pack = || dataset::pack(tree.path("in"), tree.path("shards"), &options, go_on).unwrap();
    let verify =
        || heard(|listener| dataset::verify(tree.path("shards"), &Default::default(), listener)).1;
    pack();
    assert_eq!((verify(), pack().resumed), (vec![], 1));

    let (name, valid) = ("shards/shard-000000-of-000001.tar", tree.contents("shards"));
    let mut shard = fs::read(tree.path(name)).unwrap();
    let header = shard.chunks(512).position(|block| block.starts_with(b"a/1.cls")).unwrap();
    shard[512 * (header + 1)] ^= 1;
    tree.write(name, &shard);
    let lines = verify();
    assert!(lines.len() == 1 && lines[0].contains("a/1.l3: its class number"), "{lines:?}");
    assert_eq!((pack().resumed, tree.contents("shards")), (0, valid));
}

/// A shard of other files with any paths, following docs/shards.md.
#[cfg(unix)]
fn forged_shard(folder: &std::path::Path, paths: &[&str]) {
    let mut builder = tar::Builder::new(Vec::new());
    let manifest = format!(
        r#"{{"version":1,"shard":0,"fields":["image"],"classes":false,"files":{},"source":0,"previous":0}}"#,
        paths.len()
    );
    let add = |builder: &mut tar::Builder<_>, name: &str, text: &str| {
        let mut header = tar::Header::new_ustar();
        header.set_size(text.len() as u64);
        builder.append_data(&mut header, name, text.as_bytes()).unwrap();
    };
    add(&mut builder, "__l3__/manifest.json", &manifest);
    for path in paths {
        let text = format!("{:08x} bytes {path}", crc32fast::hash(b"text"));
        let comment =
            format!("{:08x} {text}", crc32fast::hash(format!("__other__/a {text}").as_bytes()));
        builder.append_pax_extensions([("comment", comment.as_bytes())]).unwrap();
        add(&mut builder, "__other__/a", "text");
    }
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("shard-000000-of-000001.tar"), builder.into_inner().unwrap()).unwrap();
}

#[cfg(unix)]
#[test]
fn unpack_writes_nothing_outside_its_folder() {
    let tree = Tree::new();
    tree.write("outside/kept", b"kept");
    fs::create_dir(tree.path("out")).unwrap();
    std::os::unix::fs::symlink(tree.path("outside"), tree.path("out/link")).unwrap();
    std::os::unix::fs::symlink(tree.path("outside/kept"), tree.path("out/file")).unwrap();
    let absolute = tree.path("outside/a").display().to_string();
    forged_shard(
        &tree.path("shards"),
        &["../outside/a", "b/../../outside/a", &absolute, "link/a", "", "file", "c/good"],
    );
    let force = UnpackOptions::default().force(true);
    let report = dataset::unpack(tree.path("shards"), tree.path("out"), &force, go_on).unwrap();
    assert_eq!((report.failed, report.files), (5, 2));
    assert_eq!(tree.contents("outside"), [("kept".into(), b"kept".into())].into());
}

#[test]
fn files_that_the_output_folder_already_holds_are_packed() {
    let tree = Tree::new();
    for name in ["in/train/1.pgm", "in/train/deep/shard-000000-of-000001.tar", "in/val/1.pgm"] {
        tree.write(name, b"P5\n1 1\n255\nx");
    }
    let original = tree.contents("in");
    for _ in 0..2 {
        let report =
            dataset::pack(tree.path("in"), tree.path("in/train"), &Default::default(), go_on);
        assert_eq!(report.unwrap().files, 3);
    }
    dataset::unpack(tree.path("in/train"), tree.path("out"), &Default::default(), go_on).unwrap();
    assert_eq!(tree.contents("out"), original);
    let onto_itself =
        dataset::pack(tree.path("in"), tree.path("in/new/.."), &Default::default(), go_on);
    assert!(onto_itself.unwrap_err().to_string().contains("a folder of their own"));
}

#[test]
fn a_class_folder_without_samples_gets_a_warning_if_it_shifts_the_numbers() {
    let tree = Tree::new();
    for name in ["in/val/a/0.pgm", "in/val/c/0.pgm"] {
        tree.write(name, b"P5 1 1 255 x");
    }
    let fields = Fields::default().field("image", "val/*.pgm").classes(true);
    let warnings = || Dataset::from_folder(tree.path("in"), &fields).unwrap().warnings();
    for harmless in ["in/val/.git", "in/val/a/deeper", "in/val/z", "in/b"] {
        fs::create_dir(tree.path(harmless)).unwrap();
    }
    assert_eq!(warnings(), [""; 0]);
    tree.write("in/val/b/notes.txt", b"");
    assert!(warnings()[0].contains("\"b\" holds no sample"), "{:?}", warnings());
    let options = PackOptions::default().fields(fields);
    let (_, lines) =
        heard(|listener| dataset::pack(tree.path("in"), tree.path("shards"), &options, listener));
    assert!(lines.len() == 1 && lines[0].contains("holds no sample"), "{lines:?}");
}
