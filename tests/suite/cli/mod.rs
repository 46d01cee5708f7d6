//! The `l3` program, run as a user runs it.

mod archives;
#[cfg(unix)]
mod faults;
mod images;
mod learned;
#[cfg(unix)]
mod outputs;
mod raster_files;

use crate::support::image_from;
use l3_codec::convert::{self, Format};
use l3_codec::{Image, PixelType};
use std::fs;
use std::process::Command;

pub struct Folder(pub tempfile::TempDir);

pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    /// A folder with `picture()` as a PNG under each of these names.
    pub fn with(names: &[&str]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let png = convert::write(&picture(), Format::Png).unwrap().bytes;
        names.iter().for_each(|name| folder.write(name, &png));
        folder
    }

    pub fn write(&self, name: &str, bytes: &[u8]) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    pub fn image(&self, name: &str) -> Image {
        convert::read(&self.read(name), &Default::default()).unwrap()
    }

    pub fn files(&self) -> Vec<String> {
        let entries = walkdir::WalkDir::new(&self.0).sort_by_file_name().into_iter().flatten();
        (entries.filter(|entry| entry.file_type().is_file()))
            .map(|entry| {
                entry.path().strip_prefix(&self.0).unwrap().to_string_lossy().replace('\\', "/")
            })
            .collect()
    }

    pub fn run_with(&self, args: &[&str], variables: &[(&str, &str)]) -> Run {
        let mut command = Command::new(env!("CARGO_BIN_EXE_l3"));
        // Mesa's device-selection layer complains on stderr where this is unset.
        command.env("XDG_RUNTIME_DIR", self.0.path()).envs(variables.iter().copied());
        let output = command.current_dir(&self.0).args(args).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        Run { status: output.status.code().unwrap(), stdout, stderr }
    }

    pub fn run(&self, line: &str) -> Run {
        self.run_with(&line.split(' ').collect::<Vec<_>>(), &[])
    }

    pub fn succeed(&self, line: &str) -> String {
        let run = self.run(line);
        assert_eq!(run.status, 0, "l3 {line}: {}", run.stderr);
        run.stdout
    }

    /// The command must fail with one line that holds all of `words`.
    pub fn fail(&self, line: &str, words: &[&str]) {
        let Run { status, stderr, .. } = self.run(line);
        assert_eq!((status, stderr.lines().count()), (1, 1), "l3 {line}: {stderr}");
        assert!(words.iter().all(|word| stderr.contains(word)), "l3 {line}: {stderr}");
    }
}

fn picture() -> Image {
    image_from(70, 45, PixelType::RGB8, |x, y, channel| x * y / 7 + 50 * channel)
}
