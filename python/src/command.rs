//! The `l3` command, which the wheel installs as a script.

use pyo3::prelude::*;
use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

/// Runs the command with these arguments, and gives its exit status.
#[pyfunction]
pub fn command(python: Python, arguments: Vec<OsString>) -> u8 {
    let status =
        python.detach(|| l3_codec::cli::run([OsString::from("l3")].into_iter().chain(arguments)));
    // Python knows nothing of Rust's buffer.
    let is_flushed = std::io::stdout().flush().is_ok();
    u8::from(status != ExitCode::SUCCESS || !is_flushed)
}
