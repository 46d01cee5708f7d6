//! Where the `l3` program writes, and what it does on file systems that lack a call or fold names.

use crate::cli::Folder;
use crate::support::skip;
use l3_codec::files::{Input, Outputs, RandomInput};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};

#[test]
fn no_spelling_of_a_path_lets_an_output_replace_an_input_or_another_output() {
    let folder = Folder::with(&["in/a.png", "two/x/a.png", "two/y/a.png"]);
    let path = |name| folder.0.path().join(name);
    symlink("in", path("link")).unwrap();
    let before = (folder.files(), folder.read("in/a.png"));
    for output in ["new/../in/a.png", "new/../link/a.png", "link/new/../a.png"] {
        folder.fail(&format!("encode in/a.png -f -o {output}"), &["is itself an input"]);
        folder.fail(&format!("compress in/a.png -f -o {output}"), &["is itself an input"]);
    }
    // The link leads to a folder that only the other output would make.
    fs::create_dir(path("out")).unwrap();
    symlink("x", path("out/y")).unwrap();
    let run = folder.run("encode two -f -o out");
    assert_eq!((run.status, run.stderr.matches("another input").count()), (1, 2), "{}", run.stderr);
    assert_eq!((folder.files(), folder.read("in/a.png")), before);
}

#[test]
fn unpack_does_not_replace_the_shards_that_it_reads() {
    let folder = Folder::with(&["in/a.png", "in/shard-000000-of-000001.tar"]);
    folder.succeed("pack in -o shards --field image=*.png");
    folder.fail("unpack shards -o shards -f", &["is itself an input"]);
    folder.succeed("verify shards");
}

#[test]
fn names_that_differ_in_case_are_two_files_only_where_the_folder_lists_both() {
    let folder = Folder::with(&[]);
    let write = |outputs: &Outputs, name: &str| {
        outputs.write(&folder.0.path().join(name), |file| file.write_all(name.as_bytes()))
    };
    folder.write("probe", b"");
    let folds_case = folder.0.path().join("PROBE").exists();
    for _ in 0..2 {
        let outputs = Outputs::new(true);
        write(&outputs, "A.png").unwrap();
        assert_eq!(write(&outputs, "a.png").is_err(), folds_case);
        assert!(write(&outputs, "A.png").unwrap_err().to_string().contains("written already"));
        assert_eq!(folder.read("A.png"), b"A.png");
    }

    // A folder that folds names answers to both spellings and lists one. Renaming the file gives that state.
    for (first, second) in [("B.png", "b.png"), ("\u{e9}.png", "e\u{301}.png")] {
        let outputs = Outputs::new(true);
        write(&outputs, first).unwrap();
        fs::rename(folder.0.path().join(first), folder.0.path().join(second)).unwrap();
        assert!(write(&outputs, second).unwrap_err().to_string().contains("two names for one"));
        assert_eq!(folder.read(second), first.as_bytes());
    }
}

#[test]
fn setuid_and_setgid_are_not_copied() {
    let folder = Folder::with(&["a.png"]);
    fs::set_permissions(folder.0.path().join("a.png"), PermissionsExt::from_mode(0o6750)).unwrap();
    for (line, output) in [("encode a.png", "a.l3"), ("compress a.png", "a.png.l3z")] {
        folder.succeed(line);
        assert_eq!(
            folder.0.path().join(output).metadata().unwrap().permissions().mode() & 0o7777,
            0o750
        );
    }
}

#[test]
fn the_attribute_files_of_macos_are_passed_over() {
    let folder = Folder::with(&["in/a.png"]);
    for name in ["in/._a.png", "in/._a.l3", "in/._a.l3z"] {
        folder.write(name, b"\0\x05\x16\x07\0\x02\0\0Mac OS X        ");
    }
    for line in
        ["encode in", "verify in", "decode in -o out", "pack in -o shards --field image=*.png"]
    {
        let run = folder.run(line);
        assert_eq!((run.status, &run.stderr[..]), (0, ""), "{line}");
    }
}

#[test]
fn a_source_that_changes_while_it_is_read_is_an_error() {
    let changes: [fn(&File); 4] = [
        |file| file.set_len(10).unwrap(),
        |file| file.write_all_at(b"more", 1000).unwrap(),
        |file| file.write_all_at(b"new", 0).unwrap(),
        |file| {
            let modified = file.metadata().unwrap().modified().unwrap();
            file.write_all_at(b"new", 0).and_then(|()| file.set_modified(modified)).unwrap();
        },
    ];
    for change in changes {
        let folder = Folder::with(&[]);
        folder.write("source", &[7; 1000]);
        let path = folder.0.path().join("source");
        let mut input = Input::new(File::open(&path).unwrap()).unwrap();
        input.read_exact(&mut [0; 100]).unwrap();
        change(&File::options().write(true).open(&path).unwrap());
        let error =
            l3_codec::archive::compress(input, std::io::sink(), &Default::default()).unwrap_err();
        assert!(error.to_string().contains("changed while it was read"), "{error}");

        folder.write("source", &[]);
        let file = File::options().write(true).open(&path).unwrap();
        file.set_len(RandomInput::HELD_BYTES + 1).unwrap();
        let input = RandomInput::new(File::open(&path).unwrap()).unwrap();
        input.check_unchanged().unwrap();
        change(&file);
        assert!(input.check_unchanged().is_err());
    }
}

/// Runs `l3 {line}` under `strace` with these options, and gives its exit status and the trace.
fn traced(folder: &Folder, options: &str, line: &str) -> Option<(Option<i32>, String)> {
    let mut command = std::process::Command::new("strace");
    command
        .args(["-f", "-y"])
        .args(options.split(' '))
        .arg(env!("CARGO_BIN_EXE_l3"))
        .args(line.split(' '));
    let output =
        command.current_dir(&folder.0).output().map_err(|_| skip("there is no strace")).ok()?;
    Some((output.status.code(), String::from_utf8_lossy(&output.stderr).into()))
}

const WRITERS: [&str; 4] = [
    "encode in -o new/coded",
    "compress in/a.png -o new/a.l3z",
    "pack in -o new/shards",
    "unpack new/shards -o new/out",
];

#[test]
fn writing_works_without_flushes_exclusive_renames_or_links() {
    for (error, link_error) in [("EOPNOTSUPP", "EOPNOTSUPP"), ("EINVAL", "EPERM")] {
        let folder = Folder::with(&["in/a.png"]);
        let options = format!(
            "-e inject=fsync,renameat2:error={error} -e inject=link,linkat:error={link_error} -e trace=fsync,renameat2,link,linkat"
        );
        for line in WRITERS {
            let Some((status, trace)) = traced(&folder, &options, line) else { return };
            assert!(
                status == Some(0) && trace.matches("cannot flush").count() == 1,
                "{line}: {trace}"
            );
        }
        assert_eq!(folder.read("new/out/a.png"), folder.read("in/a.png"));
        assert_eq!(traced(&folder, &options, WRITERS[1]).unwrap().0, Some(1));
        assert!(folder.files().iter().all(|name| !name.contains("unfinished")));
    }
}

#[test]
fn a_folder_is_flushed_after_its_last_rename_and_a_failed_flush_is_an_error() {
    let folder = Folder::with(&["in/a.png"]);
    for (line, flushed) in
        WRITERS.into_iter().zip(["new/coded>", "new>", "new/shards>", "new/out>"])
    {
        let Some((_, trace)) = traced(&folder, "-e trace=fsync,rename,renameat,renameat2", line)
        else {
            return;
        };
        assert!(trace[trace.rfind("rename").unwrap()..].contains(flushed), "{line}: {trace}");
    }
    assert_eq!(
        traced(&folder, "-e inject=fsync:error=EIO", "encode in -o failed").unwrap().0,
        Some(1)
    );
}
