//! The `l3` command line.

mod args;
mod bench;
mod check;
mod commands;
mod console;
mod inputs;
mod outputs;
mod runner;

use args::{Cli, Command};
use clap::Parser;
use commands::{devices, images, info, shards, tensors, verify};
use std::process::ExitCode;

fn main() -> ExitCode {
    // Graphics drivers log their search for a display as errors, so wgpu is silent unless asked.
    env_logger::init_from_env(env_logger::Env::default().default_filter_or("off,l3_codec=warn"));
    let cli = Cli::parse();
    let limits = cli.limits();
    let outcome = match cli.command {
        Command::Encode(args) => images::encode(&args, limits),
        Command::Decode(args) => images::decode(&args, limits),
        Command::Verify(args) => verify::run(&args, limits),
        Command::Info(args) => info::run(&args, limits),
        Command::Pack(args) => shards::pack(&args, limits),
        Command::Unpack(args) => shards::unpack(&args, limits),
        Command::Index(args) => shards::index(&args),
        Command::Compress(args) => tensors::compress(&args, limits),
        Command::Decompress(args) => tensors::decompress(&args, limits),
        Command::Devices(args) => devices::run(&args),
        Command::Bench(args) => commands::bench::run(&args, limits),
    };
    outcome.unwrap_or_else(|error| {
        console::report_error(&error);
        ExitCode::FAILURE
    })
}
