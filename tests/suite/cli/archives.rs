//! The `l3` program on tensors and bytes.

use crate::archive::bases::two_steps;
use crate::archive::files::{safetensors, tensors};
use crate::cli::Folder;
use crate::support::gpu_decoder;
use l3_codec::tensor::{self, DType};
use serde_json::Value;

fn with_model() -> (Folder, Vec<u8>) {
    let (folder, file) = (Folder::with(&[]), safetensors(&tensors(30_000)));
    folder.write("model.BIN", &file);
    folder.succeed("compress model.BIN");
    (folder, file)
}

#[test]
fn a_file_comes_back_identical_on_every_backend() {
    let (folder, file) = with_model();
    for backend in ["auto", "cpu", "reference"].into_iter().chain(gpu_decoder().map(|_| "gpu")) {
        folder.succeed(&format!("decompress model.BIN.l3z -o {backend}/ --backend {backend}"));
        assert!(folder.read(&format!("{backend}/model.BIN")) == file);
        assert!(
            folder.succeed(&format!("verify . --backend {backend}")).starts_with("verified 1 file")
        );
    }
    folder.succeed("decompress model.BIN.l3z --tensor weight -o weight.f32");
    assert!(folder.read("weight.f32") == tensors(30_000)[3].2);
    folder.succeed("compress weight.f32 --dtype f32 -o weight");
    assert!(folder.read("weight").len() < 101_000);

    folder.write("array", &tensor::encode(&[7; 40], DType::F16).unwrap());
    folder.succeed("decompress array -o raw");
    assert_eq!(folder.read("raw"), [7; 40]);
    assert!(folder.succeed("info array").contains("20 of f16"));
}

#[cfg(unix)]
#[test]
fn pipes_work_and_a_private_file_stays_private() {
    use std::os::unix::fs::PermissionsExt;
    let (folder, file) = with_model();
    let script = r#"chmod 600 model.BIN; "$0" compress model.BIN -o private; cat model.BIN | "$0" compress - -o - >piped
        "$0" decompress piped -o - | cat >back; ln -s /dev/null link"#;
    let mut shell = std::process::Command::new("sh");
    assert!(
        shell
            .args(["-ec", script, env!("CARGO_BIN_EXE_l3")])
            .current_dir(&folder.0)
            .output()
            .unwrap()
            .status
            .success()
    );
    assert!(folder.read("piped") == folder.read("private") && folder.read("back") == file);
    assert_eq!(
        folder.0.path().join("private").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    folder.fail("decompress piped -o link --force", &["link is not a regular file"]);
}

#[test]
fn info_and_bench_know_tensors() {
    let (folder, file) = with_model();
    let info: Value = serde_json::from_str(&folder.succeed("info model.BIN.l3z --json")).unwrap();
    assert_eq!((&info["source"], &info["raw_bytes"]), (&"safetensors".into(), &file.len().into()));
    assert_eq!(info["tensors"][1]["name"], tensors(0)[1].0);
    assert_eq!(folder.succeed("info model.BIN.l3z").lines().count(), 3 + 5);

    let figures: Value =
        serde_json::from_str(&folder.succeed("bench . --json --backend cpu")).unwrap();
    let size = |codec: &str| {
        let figure = figures.as_array().unwrap().iter().find(|figure| figure["codec"] == codec);
        figure.unwrap()["size"].as_f64().unwrap()
    };
    assert!(size("rans") < size("zstd-1"));
}

#[test]
fn a_failure_names_the_file_and_leaves_no_output() {
    let (folder, file) = with_model();
    let mut bytes = folder.read("model.BIN.l3z");
    folder.write("short.l3z", &bytes[..bytes.len() - 1]);
    folder.write("empty.l3z", b"");
    bytes[100_000] ^= 1;
    folder.write("bad.l3z", &bytes);
    let before = folder.files();

    folder.fail("compress model.BIN", &["model.BIN.l3z exists"]);
    folder.fail("compress model.BIN -o model.BIN --force", &["is itself an input"]);
    folder.fail("compress missing", &["missing"]);
    folder.fail("compress . -o out", &["lies within"]);
    folder.fail(
        "decompress bad.l3z -o model.BIN --force",
        &["bad.l3z", "tensor \"weight\"", "damaged"],
    );
    folder.fail("decompress short.l3z", &["short.l3z", "truncated"]);
    folder.fail("decompress model.BIN -o out", &["model.BIN", "not an L3 archive"]);
    folder.fail("decompress bad.l3z --tensor other -o out", &["no tensor \"other\""]);
    folder.fail("decode bad.l3z", &["not an L3 image, but an archive"]);
    folder.fail("verify bad.l3z", &["bad.l3z", "damaged"]);
    folder.fail("info empty.l3z", &["empty.l3z", "empty"]);
    assert_eq!(folder.run("compress model.BIN --dtype float").status, 2);
    assert_eq!(folder.run("decompress model.BIN").status, 2);
    assert!(folder.files() == before && folder.read("model.BIN") == file);
}

#[test]
fn a_folder_comes_back_and_a_chain_of_steps_needs_each_base() {
    let (folder, [old, new]) = (Folder::with(&[]), two_steps(30_000));
    let mut last = new.clone();
    last[2].2[0] ^= 1;
    for (name, tensors) in [("a", &old), ("b", &new), ("c", &last)] {
        folder.write(&format!("{name}/model.safetensors"), &safetensors(tensors));
        folder.write(&format!("{name}/sub/config.json"), b"{}");
    }
    folder.succeed("compress a/");
    folder.succeed("compress b --base a");
    folder.succeed("compress c --base b");
    assert!(folder.read("c.l3z").len() < folder.read("a.l3z").len() / 50);
    folder.succeed("decompress c.l3z --base b.l3z --base a.l3z -o back");
    assert!(folder.read("back/model.safetensors") == safetensors(&last));
    folder.succeed("decompress b.l3z --base a --tensor stepped -o stepped");
    assert!(folder.read("stepped") == new[1].2);

    let info: Value = serde_json::from_str(&folder.succeed("info b.l3z --json")).unwrap();
    assert_eq!(
        (&info["base"]["name"], &info["files"][1]),
        (&"a".into(), &"sub/config.json".into())
    );
    assert!(folder.run("verify b.l3z").stderr.contains("--base"));
    folder.succeed("verify b.l3z --base a");

    let before = folder.files();
    let hash = info["base"]["hash"].as_str().unwrap();
    folder.fail("decompress b.l3z -o out", &["b.l3z", "\"a\"", hash, "--base"]);
    folder.fail("decompress b.l3z --base c -o out", &["\"c\" is wrong", hash]);
    folder.fail("decompress c.l3z --base b.l3z -o out", &["\"b.l3z\"", "not given"]);
    folder.fail("decompress b.l3z --base missing -o out", &["the base missing: cannot read"]);
    folder.fail("decompress a.l3z --force", &["it exists"]);
    folder.fail("decompress a.l3z -o -", &["a folder"]);
    folder.fail("compress b --base a.l3z -o a.l3z --force", &["is itself an input"]);
    folder.fail("compress b --base a -o a/b.l3z", &["lies within a"]);
    assert!(folder.files() == before);
}

#[test]
fn learned_mode_needs_no_flag_to_decompress_and_says_where_it_ran() {
    let (folder, text) =
        (Folder::with(&[]), crate::blocks::prose(&mut fastrand::Rng::with_seed(1), 5000));
    folder.write("notes.txt", &text);
    assert!(folder.succeed("compress notes.txt --mode learned").contains(" on the CPU, in"));
    assert!(folder.succeed("info notes.txt.l3z").contains("learned   5000 bytes"));
    folder.succeed("decompress notes.txt.l3z -o back");
    assert!(folder.read("back") == text && folder.read("notes.txt.l3z").len() < 2000);
    folder.fail(
        "decompress notes.txt.l3z -o large --max-bytes 100000",
        &["notes.txt.l3z", "with its tables"],
    );
    if let Some(gpu) = gpu_decoder() {
        let said = folder.succeed("compress notes.txt --mode learned --backend gpu -o own");
        assert!(
            said.contains(&gpu.to_string()) && folder.read("own") == folder.read("notes.txt.l3z")
        );
    }
}
