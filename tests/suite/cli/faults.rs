//! The `l3` program under a shell's limits: little memory, a full disk, a kill and a closed pipe.

use crate::cli::Folder;
use crate::support::image_from;
use l3_codec::PixelType;
use l3_codec::convert::{self, Format};
use std::process::{Command, Output, Stdio};

/// Runs `l3 {line}` after the shell's commands `setting`.
fn run_under(folder: &Folder, setting: &str, line: &str) -> Output {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{setting}; exec \"$0\" {line}"), env!("CARGO_BIN_EXE_l3")]);
    shell.current_dir(&folder.0).env("RAYON_NUM_THREADS", "2").output().unwrap()
}

fn assert_fails(output: &Output, words: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
    assert!(message.contains(words), "{message}");
}

/// With a PNG of noise, which no command makes smaller than 100 kB.
fn with_noise() -> Folder {
    let (folder, mut random) = (Folder::with(&[]), fastrand::Rng::with_seed(1));
    let image = image_from(300, 200, PixelType::RGB8, |_, _, _| random.u32(..));
    folder.write("in/noise.png", &convert::write(&image, Format::Png).unwrap().bytes);
    folder
}

#[test]
fn a_full_disk_or_a_kill_leaves_what_was_there() {
    let folder = with_noise();
    let commands = [
        "encode in/noise.png -o noise.l3",
        "decode noise.l3 -o back.png",
        "compress in/noise.png -o noise.l3z",
        "decompress noise.l3z -o back.bin",
        "pack in -o shards",
    ];
    let finished = || {
        let names = folder.files().into_iter().filter(|name| !name.contains(".l3-unfinished"));
        Vec::from_iter(names.map(|name| (folder.read(&name), name)))
    };
    for line in commands {
        // First with no output yet, and then with one to replace.
        for force in ["", " --force"] {
            let (before, all_before, line) =
                (finished(), folder.files(), &format!("{line}{force}"));
            // Writing past the limit fails if its signal is ignored, and otherwise kills.
            assert_fails(&run_under(&folder, "ulimit -f 50; trap '' XFSZ", line), "File too large");
            assert_eq!(folder.files(), all_before, "{line}");
            assert_eq!(run_under(&folder, "ulimit -c 0; ulimit -f 50", line).status.code(), None);
            assert!(finished() == before, "{line}");
            folder.succeed(line);
        }
    }
    folder.succeed("verify shards noise.l3 noise.l3z");
}

#[cfg(target_os = "linux")]
#[test]
fn a_tiny_file_that_claims_much_is_refused_within_200_mb() {
    let folder = with_noise();
    let image = image_from(8, 8, PixelType::RGB8, |x, y, _| x + y);
    for side in [30_000u32, 1 << 20] {
        let mut parts =
            crate::support::Parts::of(&l3_codec::encode(&image, &Default::default()).unwrap());
        parts.header[8..16].copy_from_slice([side.to_le_bytes(); 2].as_flattened());
        folder.write("plain.l3", &parts.sealed());
        // With an index for all of its rows of patches, which hold nothing.
        let last = parts.index[parts.index.len() - 4..].to_vec();
        parts.index.extend(last.repeat(side.div_ceil(32) as usize - 1));
        folder.write("indexed.l3", &parts.sealed());
        folder.write(
            "lll.l3",
            &[*b"LLL.", (side / 64 * 64).to_le_bytes(), (side / 64 * 64).to_le_bytes(), [64; 4]]
                .concat(),
        );
        let mut png = convert::write(&image, Format::Png).unwrap().bytes;
        png[16..24].copy_from_slice([side.to_be_bytes(); 2].as_flattened());
        let checksum = crc32fast::hash(&png[12..29]);
        png[29..33].copy_from_slice(&checksum.to_be_bytes());
        folder.write("claim.png", &png);
        let mut array = l3_codec::tensor::encode(&[], l3_codec::tensor::DType::F32).unwrap();
        array[8..16].copy_from_slice(&u64::from(side).pow(2).to_le_bytes());
        let checksum = crc32fast::hash(&array[..24]);
        array[24..].copy_from_slice(&checksum.to_le_bytes());
        folder.write("array", &array);
        for line in [
            "decode plain.l3",
            "decode indexed.l3",
            "decode lll.l3",
            "encode claim.png",
            "verify array",
        ] {
            let output = run_under(&folder, "ulimit -d 200000", line);
            assert_fails(&output, line.split(' ').nth(1).unwrap());
            // Only with a whole index does a claim get as far as asking for memory.
            let asked = String::from_utf8_lossy(&output.stderr).contains("memory");
            assert!(!asked || line.contains("indexed"), "{output:?}");
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_directory_of_countless_parts_or_names_is_refused_within_200_mb() {
    let folder = Folder::with(&[]);
    let aliases = Vec::from_iter((0..300_000).map(|number| format!("\"{number}\""))).join(",");
    let tied = format!(r#"{{"arrays":[],"name":"","aliases":[{aliases}],"shape":[],"type":"U8"}}"#);
    for (parts, cause) in
        [(vec![r#"{"arrays":[]}"#; 2_000_000].join(","), "memory"), (tied, "limit")]
    {
        let text = format!(r#"{{"source":"raw","complete":true,"parts":[{parts}]}}"#).into_bytes();
        let (length, checksum) = (text.len() as u64, crc32fast::hash(&text));
        let footer = [&length.to_le_bytes()[..], &checksum.to_le_bytes(), b"\x89L3Z"].concat();
        folder.write("a.l3z", &[&b"\x89L3Z\x01\0\0\0"[..], &text, &footer].concat());
        assert_fails(&run_under(&folder, "ulimit -d 200000", "decompress a.l3z"), cause);
    }
}

/// A software GPU's memory is its process's, so the test runs itself again with too little.
#[cfg(target_os = "linux")]
#[test]
fn a_gpu_out_of_memory_is_an_error_and_goes_on_working() {
    use crate::support::{skip, skip_gpu};
    let Ok(gpu) = l3_codec::gpu::GpuDecoder::new().map_err(skip_gpu) else { return };
    if gpu.device().adapter_info().device_type != wgpu::DeviceType::Cpu {
        return skip("it would have to fill a hardware GPU");
    }
    if std::env::var_os("L3_HAS_LITTLE_MEMORY").is_none() {
        let mut shell = Command::new("sh");
        shell.args(["-c", "ulimit -d 1000000; exec \"$0\" a_gpu_out_of_memory"]);
        shell.arg(std::env::current_exe().unwrap()).env("L3_HAS_LITTLE_MEMORY", "1");
        let output =
            shell.envs([("RAYON_NUM_THREADS", "2"), ("LP_NUM_THREADS", "2")]).output().unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    }
    let image = image_from(2048, 2048, PixelType::RGBA8, |_, _, channel| channel);
    let file = l3_codec::encode(&image, &Default::default()).unwrap();
    for result in gpu.decode_to_buffers(&[&file; 200]) {
        let error = result.err().unwrap();
        assert!(
            error.kind() == l3_codec::ErrorKind::Gpu && error.to_string().contains("Out of Memory"),
            "{error}"
        );
    }
    assert!(gpu.decode_batch(&[file]) == [Ok(image)]);
}

#[test]
fn the_limits_can_be_set() {
    let folder = with_noise();
    folder.fail("encode in --max-pixels 59999", &["noise.png", "59999"]);
    folder.succeed("encode in --max-pixels 60000 --max-bytes 180000");
    folder.fail("verify in --max-bytes 179999", &["noise.l3", "179999"]);
    let mut metadata = l3_codec::Metadata::default();
    metadata.exif = Some(vec![0; 1000]);
    let image = folder.image("in/noise.png").with_metadata(metadata).unwrap();
    folder.write("exif.png", &convert::write(&image, Format::Png).unwrap().bytes);
    folder.fail("encode exif.png --max-metadata-bytes 999", &["exif.png", "limit is 999"]);
    folder.succeed("compress in/noise.png");
    folder.fail("bench in/noise.png.l3z --max-metadata-bytes 9", &["limit is 9"]);
    folder.fail(
        "decompress in/noise.png.l3z -o out --max-metadata-bytes 9",
        &["noise.png.l3z", "limit is 9"],
    );
}

#[test]
fn a_closed_pipe_is_no_panic() {
    let folder = with_noise();
    folder.succeed("compress in/noise.png -o noise.l3z");
    for (line, status) in [
        ("--help", 0),
        ("encode in", 0),
        ("info in/noise.l3 --json", 0),
        ("info noise.l3z", 0),
        ("pack in -o shards --field image=*.png", 0),
        ("decode in/noise.l3 -o -", 1),
        ("verify missing", 1),
        ("decompress noise.l3z -o -", 1),
    ] {
        let closed = || Stdio::from(std::io::pipe().unwrap().1);
        let mut command = Command::new(env!("CARGO_BIN_EXE_l3"));
        command.args(line.split(' ')).current_dir(&folder.0).stdout(closed()).stderr(closed());
        assert_eq!(command.status().unwrap().code(), Some(status), "{line}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn an_image_that_is_larger_than_the_memory_is_converted_both_ways() {
    let (folder, header) = (Folder::with(&[]), b"P5 8000 10000 65535\n");
    folder.write("a.pgm", header);
    let file = std::fs::File::options().write(true).open(folder.0.path().join("a.pgm")).unwrap();
    file.set_len(header.len() as u64 + 160_000_000).unwrap();
    for line in ["encode a.pgm", "decode a.l3 -o b.tif", "encode b.tif"] {
        let output = run_under(&folder, "ulimit -d 150000", line);
        assert!(output.status.success(), "{line}: {output:?}");
    }
    assert!(folder.read("a.l3") == folder.read("b.l3"));
}

#[cfg(target_os = "linux")]
#[test]
fn running_out_of_memory_fails_that_file_and_no_other() {
    let folder = Folder::with(&["in/z.png"]);
    let large = image_from(4000, 3000, PixelType::GRAY16, |x, y, _| x / 64 + y / 64);
    folder.write("in/a.tif", &convert::write(&large, Format::Tiff).unwrap().bytes);
    folder.succeed("encode in -o coded");
    let formats = ["png", "ppm", "tif"].map(|format| format!("decode coded --format {format}"));
    for line in formats.iter().map(String::as_str).chain(["encode in"]) {
        let mut statuses = std::collections::BTreeSet::new();
        for megabytes in [30, 45, 60, 75, 90, 105, 120, 400] {
            let output = run_under(
                &folder,
                &format!("ulimit -d {megabytes}000"),
                &format!("{line} -f -o out"),
            );
            let said = String::from_utf8_lossy(&output.stdout);
            if output.status.success() {
                assert!(said.contains("2 files"), "{output:?}");
            } else {
                assert!(
                    String::from_utf8_lossy(&output.stderr).contains("not enough memory"),
                    "{output:?}"
                );
                assert!(
                    said.contains("1 file") && said.contains("1 failed"),
                    "{line}, {megabytes} MB: {output:?}"
                );
            }
            if statuses.insert(output.status.code()) && output.status.success() {
                break;
            }
        }
        assert_eq!(Vec::from_iter(statuses), [Some(0), Some(1)], "{line}");
    }
}
