//! The `l3` command line. Not part of the public API.

mod args;
mod bench;
mod check;
mod commands;
mod console;
mod decoding;
mod inputs;
mod outputs;
mod runner;

use args::{Cli, Command};
use clap::Parser;
use commands::{archives, completions, devices, images, info, shards, verify};
use std::ffi::OsString;
use std::process::ExitCode;

/// Runs the command, whose own name is the first of the arguments. It ends the process itself after `--help` or wrong usage.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    // Graphics drivers log their search for a display as errors, so wgpu is silent unless asked.
    env_logger::init_from_env(env_logger::Env::default().default_filter_or("off,l3_codec=warn"));
    let cli = Cli::parse_from(arguments);
    let limits = cli.limits();
    let outcome = match cli.command {
        Command::Encode(args) => images::encode(&args, limits),
        Command::Decode(args) => images::decode(&args, limits),
        Command::Verify(args) => verify::run(&args, limits),
        Command::Info(args) => info::run(&args, limits),
        Command::Pack(args) => shards::pack(&args, limits),
        Command::Unpack(args) => shards::unpack(&args, limits),
        Command::Index(args) => shards::index(&args),
        Command::Compress(args) => archives::compress(&args, limits),
        Command::Decompress(args) => archives::decompress(&args, limits),
        Command::Devices(args) => devices::run(&args),
        Command::Bench(args) => commands::bench::run(&args, limits),
        Command::Completions { shell } => completions::run(shell),
    };
    outcome.unwrap_or_else(|error| {
        console::report_error(&error);
        ExitCode::FAILURE
    })
}
