//! The commands for images, and what all commands share.

use super::{Folder, Run, picture};
use crate::support::*;
use l3_codec::PixelType;
use l3_codec::convert::{self, Format};
use serde_json::Value;
use std::fs;

#[test]
fn a_file_goes_there_and_back_on_every_backend() {
    let folder = Folder::with(&["a.png"]);
    folder.succeed("encode a.png --mode paeth --patch 64 --no-color-transform");
    let info: Value = serde_json::from_str(&folder.succeed("info a.l3 --json")).unwrap();
    assert_eq!((&info["width"], &info["mode"]), (&70.into(), &"paeth".into()));
    assert_eq!((&info["patch_width"], &info["color_transform"]), (&64.into(), &false.into()));
    assert!(folder.succeed("info a.l3").contains("70x45, rgb8"));

    for backend in ["auto", "cpu", "reference"].into_iter().chain(gpu_decoder().map(|_| "gpu")) {
        folder.succeed(&format!("decode a.l3 -o {backend}.png --backend {backend}"));
        assert_eq!(folder.image(&format!("{backend}.png")), picture());
    }
    for (flags, mode) in
        [("", "dense"), ("--mode paeth", "paeth"), ("--no-color-transform", "paeth")]
    {
        folder.succeed(format!("encode a.png -f {flags}").trim());
        assert!(folder.succeed("info a.l3").contains(mode), "{flags}");
    }
    assert_eq!(folder.run("encode a.png -f --mode dense --patch 64").status, 2);
    assert_eq!(folder.run("decode a.l3 -o b.TIFF --format png").status, 2);
    folder.succeed("decode a.l3 -o b.TIFF");
    assert_eq!(Format::from_content(&folder.read("b.TIFF")), Ok(Format::Tiff));
    assert_eq!(folder.image("b.TIFF"), picture());
}

#[test]
fn a_folder_is_mirrored_and_one_bad_file_stops_no_other() {
    let folder = Folder::with(&["in/A.PNG", "in/deep/é b.v2.png", "in/misnamed.jpg", "in/bare"]);
    folder.write("in/cut.png", &folder.read("in/A.PNG")[..90]);
    folder.write("in/calibration.txt", b"P2: 1 0 0");
    folder.fail("encode in -o out", &["cut.png", "truncated"]);
    let outputs: Vec<_> =
        folder.files().into_iter().filter(|name| name.starts_with("out")).collect();
    assert_eq!(outputs, ["out/A.l3", "out/bare.l3", "out/deep/é b.v2.l3", "out/misnamed.l3"]);

    assert!(folder.succeed("verify out").contains("verified 4 files"));
    folder.succeed("decode out -o back --format qoi");
    assert_eq!(folder.image("back/deep/é b.v2.qoi"), picture());
}

#[test]
fn verify_names_every_bad_file_and_decode_leaves_nothing_of_them() {
    let folder = Folder::with(&["a.png"]);
    folder.succeed("encode a.png -o set/good.l3");
    let mut file = folder.read("set/good.l3");
    folder.write("set/cut.l3", &file[..file.len() - 1]);
    file[200] ^= 1;
    folder.write("set/flipped.l3", &file);

    let run = folder.run("verify set --backend cpu");
    assert_eq!((run.status, run.stderr.lines().count()), (1, 2));
    assert!(run.stderr.contains("cut.l3: the file is truncated"), "{}", run.stderr);
    assert!(run.stderr.contains("flipped.l3: checksum mismatch"), "{}", run.stderr);
    let before = folder.files();
    folder.fail("decode set/flipped.l3", &["flipped.l3", "checksum"]);
    folder.fail("info a.png", &["a.png", "not an L3 image"]);
    folder.fail("decode missing.l3", &["missing.l3"]);
    folder.fail("decode set/good.l3 -o lossy.jpg", &["good.l3", "JPEG"]);
    assert_eq!(folder.files(), before);
}

#[test]
fn nothing_is_replaced_without_force_and_never_an_input() {
    let folder = Folder::with(&["a.png", "twins/b.png", "twins/b.tif"]);
    folder.write("a.l3", b"precious");
    folder.fail("encode a.png", &["a.l3", "--force"]);
    assert_eq!(folder.read("a.l3"), b"precious");
    folder.succeed("encode a.png --force");
    assert_eq!(l3_codec::decode(&folder.read("a.l3")), Ok(picture()));
    folder.fail("encode a.png -o ./a.png --force", &["itself an input"]);

    let run = folder.run("encode twins --force");
    assert!(run.status == 1 && run.stderr.contains("b.png") && run.stderr.contains("b.tif"));
    assert_eq!(folder.files(), ["a.l3", "a.png", "twins/b.png", "twins/b.tif"]);
}

#[test]
fn a_jpeg_is_taken_with_a_note() {
    let folder = Folder::with(&["a.png"]);
    image::load_from_memory(&folder.read("a.png"))
        .unwrap()
        .save(folder.0.path().join("b.jpg"))
        .unwrap();
    let run = folder.run("encode b.jpg");
    assert!(run.status == 0 && run.stderr.contains("grow"), "{}", run.stderr);
    assert_eq!(l3_codec::decode(&folder.read("b.l3")), Ok(folder.image("b.jpg")));
}

#[test]
fn wrong_usage_exits_with_2() {
    let folder = Folder::with(&["a.png"]);
    for line in
        ["encode", "encode a.png --patch 48", "decode a.l3 -o a.xyz", "bench a.png --batch 0"]
    {
        assert_eq!(folder.run(line).status, 2, "l3 {line}");
    }
}

#[test]
fn a_message_names_its_cause_once() {
    let folder = Folder::with(&["in/a.png"]);
    folder.write("file", b"");
    fs::create_dir_all(folder.0.path().join("shards/shard-000000-of-000001.tar")).unwrap();
    for line in [
        "pack missing -o out",
        "pack in -o file/out",
        "unpack missing -o out",
        "index missing",
        "index shards",
        "encode in/a.png -o file/a.l3",
        "compress in/a.png -o file/a.l3z",
        "decompress missing.l3z",
        "bench missing --dtype f32",
    ] {
        let Run { status, stderr, .. } = folder.run(line);
        let mut parts: Vec<_> = stderr.trim_end().split(": ").collect();
        let cause = parts.pop().unwrap();
        assert!(status == 1 && !parts.contains(&cause), "l3 {line}: {stderr}");
    }
    let said = folder.run("pack missing -o out").stderr;
    assert_eq!(said.matches("(os error").count(), 1, "{said}");
}

#[test]
fn help_describes_the_modes_that_each_command_takes() {
    let folder = Folder::with(&[]);
    let [encode, pack] = ["encode --help", "pack --help"].map(|line| folder.succeed(line));
    for mode in l3_codec::Mode::IN_CONTAINER {
        assert!(encode.contains(&format!("- {mode}")) && pack.contains(&format!("- {mode}")));
    }
    assert!(encode.contains("- lll:") && !pack.contains("lll"), "{encode}{pack}");
}

#[test]
fn without_an_adapter_auto_says_why_and_gpu_fails() {
    let folder = Folder::with(&["a.png"]);
    folder.succeed("encode a.png");
    let variables = [("WGPU_ADAPTER_NAME", "no such thing"), ("RAYON_NUM_THREADS", "1")];
    let run = |args: &[&str]| folder.run_with(args, &variables);
    let small = run(&["verify", "a.l3"]);
    assert!(small.status == 0 && small.stdout.contains("the CPU (too little"), "{}", small.stdout);
    folder.write("large.l3", &vec![0; 64 << 20]);
    let large = run(&["verify", "a.l3", "large.l3"]);
    assert!(large.stdout.contains("1 file on the CPU (no GPU adapter"), "{}", large.stdout);
    let gpu = run(&["verify", "a.l3", "--backend", "gpu"]);
    assert!(gpu.status == 1 && gpu.stderr.contains("no GPU adapter"), "{}", gpu.stderr);
    let devices = run(&["devices"]);
    assert!(devices.status == 0 && devices.stdout.contains("mesa-vulkan-drivers"));
    let check = run(&["devices", "--check"]);
    assert!(check.status == 1 && check.stderr.contains("no adapter to check"));
}

#[test]
fn every_adapter_passes_its_check() {
    if gpu_decoder().is_some() {
        assert!(Folder::with(&[]).succeed("devices --check").contains("check passed"));
    }
}

#[test]
fn a_crop_must_lie_within_the_image() {
    let folder = Folder::with(&["a.png"]);
    folder.succeed("encode a.png");
    let expected =
        image_from(53, 12, PixelType::RGB8, |x, y, channel| (x + 17) * (y + 33) / 7 + 50 * channel);
    for backend in ["auto", "reference"].into_iter().chain(gpu_decoder().map(|_| "gpu")) {
        folder.succeed(&format!("decode a.l3 -fo crop.png --crop 17,33,53,12 --backend {backend}"));
        assert_eq!(folder.image("crop.png"), expected);
    }
    for crop in ["17,33,54,12", "17,33,53,13", "4294967295,0,2,2"] {
        folder.fail(&format!("decode a.l3 -o b.png --crop {crop}"), &["a.l3", "within the 70x45"]);
    }
    for crop in ["1,2,3", "-1,0,4,4", "0,0,0,4", "a,b,c,d"] {
        assert_eq!(folder.run(&format!("decode a.l3 -o b.png --crop {crop}")).status, 2);
    }
    assert_eq!(folder.files(), ["a.l3", "a.png", "crop.png"]);
}

#[test]
fn lll_files_are_written_read_and_converted() {
    let folder = Folder::with(&["odd.png"]);
    folder.fail("encode odd.png --mode lll", &["odd.png", "multiples of 64"]);
    let image = image_from(128, 64, l3_codec::PixelType::RGB8, |x, y, channel| x + y * channel);
    folder.write("a.png", &convert::write(&image, Format::Png).unwrap().bytes);
    folder.succeed("encode a.png --mode lll -o old/a.l3");
    assert!(folder.read("old/a.l3").starts_with(b"LLL."));
    assert!(folder.succeed("info old/a.l3").contains("LLL."));
    for line in ["verify old", "decode old -o back", "encode old -o new"] {
        let run = folder.run(line);
        assert!(run.status == 0 && run.stderr.contains("no checksum"), "{line}: {}", run.stderr);
    }
    assert_eq!(folder.image("back/a.png"), image);
    assert!(folder.succeed("info new/a.l3").contains("dense"));
}

#[cfg(unix)]
#[test]
fn an_odd_name_stays_text() {
    let name = "a\"\n\x1b.png";
    let folder = Folder::with(&[name]);
    assert_eq!(folder.run_with(&["encode", name], &[]).status, 0);
    let coded = name.replace("png", "l3");
    let info: Value =
        serde_json::from_str(&folder.run_with(&["info", &coded, "--json"], &[]).stdout).unwrap();
    assert_eq!(info["file"], coded);
    assert_eq!(
        folder.run_with(&["info", name], &[]).stderr,
        "l3: a\"\\n\\u{1b}.png: not an L3 image\n"
    );
}

#[test]
fn bench_gives_figures_for_the_codec_and_its_peers() {
    let folder = Folder::with(&["a.png"]);
    let backend = if gpu_decoder().is_some() { "gpu" } else { "cpu" };
    let json =
        folder.succeed(&format!("bench a.png --json --threads 1 --batch 2 --backend {backend}"));
    let figures: Vec<Value> = serde_json::from_str(&json).unwrap();
    for (codec, backend) in [("paeth", backend), ("png", "cpu")] {
        let is_wanted =
            |figure: &&Value| figure["codec"] == codec && figure["operation"] == "decode";
        let figure = figures.iter().find(is_wanted).unwrap();
        assert_eq!(figure["backend"], backend);
        assert!(figure["gb_per_s"].as_f64() > Some(0.0) && figure["size"].as_f64() > Some(0.0));
    }
}

#[test]
fn a_dataset_is_packed_verified_indexed_and_unpacked() {
    let folder = Folder::with(&["in/image_2/0.png", "in/image_2/1.png"]);
    folder.write("in/label_2/0.txt", b"Car");
    let run =
        folder.run("pack in -o shards --field image=image_2/*.png --field label=label_2/*.txt");
    assert!(
        run.status == 0 && run.stderr.contains("image_2/1.png: note: unpaired"),
        "{}",
        run.stderr
    );
    assert!(run.stdout.contains("packed 1 sample in 1 shard") && run.stdout.contains("%"));
    folder.fail("pack in -o shards", &["shard-000000-of-000001.tar", "--force"]);
    folder.fail("pack missing -o other", &["missing"]);
    assert_eq!(folder.run("pack in -o other --mode lll").status, 2);

    folder.write("shards/index.l3i", b"");
    folder.fail("verify shards", &["index.l3i", "l3 index"]);
    folder.succeed("index shards");
    assert!(folder.succeed("verify shards").contains("verified 3 files"));
    folder.succeed("unpack shards -o out");
    assert_eq!(
        (folder.image("out/image_2/0.png"), folder.read("out/label_2/0.txt")),
        (picture(), b"Car".into())
    );
    folder.fail("unpack in -o other", &["in", "no shards"]);
}

#[test]
fn a_breakdown_accounts_for_its_time_and_a_report_keeps_names_as_text() {
    let name = if cfg!(windows) { "a&b.png" } else { "a&b<script>.png" };
    let folder = Folder::with(&[name]);
    let image = picture();
    folder.write(name, &convert::write(&image, Format::Png).unwrap().bytes);
    for backend in ["cpu"].into_iter().chain(gpu_decoder().map(|_| "gpu")) {
        let line = format!(
            "bench . --backend {backend} --batch 1 --breakdown --json --report page.html --force"
        );
        let figures: Vec<Value> = serde_json::from_str(&folder.succeed(&line)).unwrap();
        let breakdowns: Vec<_> =
            figures.iter().filter(|figure| figure["stages"].is_object()).collect();
        assert_eq!(breakdowns.len(), 4);
        for breakdown in breakdowns {
            let shares = breakdown["stages"]
                .as_object()
                .unwrap()
                .values()
                .map(|stage| stage["share"].as_f64().unwrap());
            assert!((shares.sum::<f64>() - 1.0).abs() < 1e-9);
            let peak = breakdown["peak_bytes"]["heap"].as_u64().unwrap();
            let raw = image.pixels().len() as u64;
            assert!((raw..10 * raw).contains(&peak), "{breakdown}");
            assert_eq!(breakdown["bytes"]["uploaded"] == 0, backend == "cpu");
        }
        let page = String::from_utf8(folder.read("page.html")).unwrap();
        assert!(
            page.matches("<svg").count() == 3
                && page.contains("a&amp;b")
                && !page.contains("<script")
        );
    }
    folder.fail("bench . --report page.html", &["page.html exists"]);
}

#[test]
fn verify_finds_shards_within_a_folder() {
    let folder = Folder::with(&["in/a.png"]);
    for line in ["pack in -o data/train", "pack in -o data/train/val", "encode in -o data"] {
        folder.succeed(line);
    }
    let said = folder.succeed("verify data");
    assert!(said.matches("in 1 shard").count() == 2 && !said.contains("passed over"), "{said}");
    let name = "data/train/val/shard-000000-of-000001.tar";
    let mut shard = folder.read(name);
    let image_at =
        shard.chunks(512).position(|block| block.starts_with(b"a.image.l3")).unwrap() + 1;
    shard[512 * image_at + 100] ^= 1;
    folder.write(name, &shard);
    folder.fail("verify data", &["val", "a.png", "checksum mismatch"]);
}

#[cfg(unix)]
#[test]
fn what_is_made_of_a_private_image_is_private() {
    use std::os::unix::fs::PermissionsExt;
    let folder = Folder::with(&["a.png"]);
    fs::set_permissions(folder.0.path().join("a.png"), fs::Permissions::from_mode(0o600)).unwrap();
    folder.succeed("encode a.png");
    folder.succeed("decode a.l3 -o b.png");
    assert_eq!(
        folder.0.path().join("b.png").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
}

#[test]
fn completions_name_the_commands_and_their_values() {
    let script = Folder::with(&[]).succeed("completions bash");
    assert!(["decompress", "--max-bytes", "rans learned"].iter().all(|word| script.contains(word)));
}
