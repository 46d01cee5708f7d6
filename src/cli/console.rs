//! Prints results on stdout, and notes, errors and progress on stderr.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::io::{self, Write};

/// Prints a line on stdout. It is no failure if the reader has closed the pipe, as `head` does.
pub fn say(line: impl std::fmt::Display) -> io::Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result
            .map_err(|error| io::Error::other(format!("cannot write to standard output: {error}"))),
    }
}

/// Prints a message on stderr. It stays on one line even if a file's name has a line break.
pub fn warn(message: &str) {
    // If stderr fails, there is nowhere left to report that.
    writeln!(io::stderr(), "l3: {}", printable(message)).ok();
}

pub fn report_error(error: &anyhow::Error) {
    warn(&describe(error));
}

/// Joins an error's contexts and its cause. Unlike anyhow's `{:#}`, it stops at the library's error, or at
/// an I/O error that may wrap one, because that message already says what its `source()` would.
pub fn describe(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        parts.push(cause.to_string());
        if cause.is::<l3_codec::Error>() || cause.is::<io::Error>() {
            break;
        }
    }
    parts.join(": ")
}

/// Escapes control characters, so that a file's name cannot send commands to the terminal.
pub fn printable(text: &str) -> String {
    let escaped =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escaped).collect()
}

/// Writes a count with its noun, as in "1 file" or "3 files".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Makes a progress bar that counts bytes, and clears itself when it is dropped.
pub fn byte_progress(total: Option<u64>) -> ProgressBar {
    let template = "{wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left";
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Shows that work of unknown length goes on, until the result is dropped.
pub fn spinner(work: &'static str) -> ProgressBar {
    let spinner =
        ProgressBar::new_spinner().with_message(work).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(std::time::Duration::from_millis(100));
    spinner
}
