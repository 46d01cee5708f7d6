//! The `l3` command line.

mod args;
mod bench;
mod convert;
mod files;
mod inspect;
mod runner;
mod shards;
mod tensors;

use args::{Cli, Command};
use clap::Parser;
use std::io::{self, Write};
use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: l3_codec::bench::Metered = l3_codec::bench::Metered;

fn main() -> ExitCode {
    // Graphics drivers log their search for a display as errors, so wgpu is silent unless asked.
    env_logger::init_from_env(env_logger::Env::default().default_filter_or("off,l3_codec=warn"));
    let cli = Cli::parse();
    let limits = cli.limits();
    let outcome = match cli.command {
        Command::Encode(args) => convert::encode(&args, limits),
        Command::Decode(args) => convert::decode(&args, limits),
        Command::Verify(args) => convert::verify(&args, limits),
        Command::Info(args) => inspect::info(&args, limits),
        Command::Pack(args) => shards::pack(&args, limits),
        Command::Unpack(args) => shards::unpack(&args, limits),
        Command::Index(args) => shards::index(&args),
        Command::Compress(args) => tensors::compress(&args),
        Command::Decompress(args) => tensors::decompress(&args, limits),
        Command::Devices(args) => inspect::devices(&args),
        Command::Bench(args) => bench::run(&args, limits),
    };
    outcome.unwrap_or_else(|error| {
        complain(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}

/// Prints a line on stdout. A reader that has gone, as `head` does, is no failure.
fn say(line: impl std::fmt::Display) -> io::Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result
            .map_err(|error| io::Error::other(format!("cannot write to standard output: {error}"))),
    }
}

/// Prints one line on stderr, whatever a file's name holds.
fn complain(message: &str) {
    // There is nowhere left to report a failure to report.
    writeln!(io::stderr(), "l3: {}", printable(message)).ok();
}

fn printable(text: &str) -> String {
    let escaped =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escaped).collect()
}
