//! Works through many files at once, with a progress bar. A file that fails is reported, and the rest go on.

use crate::cli::console::{counted, report_error, say, warn};
use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

/// The result of a file that succeeded.
#[derive(Default)]
pub struct FileReport {
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// These lines go to stderr, but are not failures.
    pub notes: Vec<String>,
}

#[derive(Default)]
pub struct Totals {
    pub done: usize,
    pub failed: usize,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

impl Totals {
    /// Prints a line such as `{verb} 3 files{detail}; 1 failed`, and returns the exit status.
    pub fn report(&self, verb: &str, detail: &str, passed_over: usize) -> Result<ExitCode> {
        let mut line = format!("{verb} {}{detail}", counted(self.done, "file"));
        if self.failed > 0 {
            line += &format!("; {} failed", self.failed);
        }
        if passed_over > 0 {
            line += &format!("; passed over {} of other kinds", counted(passed_over, "file"));
        }
        if self.done > 0 {
            say(line)?;
        }
        Ok(self.status())
    }

    pub fn status(&self) -> ExitCode {
        if self.failed > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}

/// The bar takes this many steps for each file.
const FILE_STEPS: u64 = 1 << 20;

/// Lets the work on a slow file move the bar through that file's share.
#[derive(Clone)]
pub struct FileProgress {
    bar: ProgressBar,
    steps: Arc<AtomicU64>,
}

impl FileProgress {
    /// Adds a share of the file. Anything past the whole is ignored.
    pub fn advance(&self, share: f64) {
        let steps = (share * FILE_STEPS as f64) as u64;
        let before = self.steps.fetch_add(steps, Ordering::Relaxed);
        self.bar.inc(steps.min(FILE_STEPS.saturating_sub(before)));
    }
}

pub fn run<T: Send>(
    tasks: Vec<Result<T>>,
    work: impl Fn(T) -> Result<FileReport> + Sync,
) -> Result<Totals> {
    run_with_progress(tasks, |task, _| work(task))
}

pub fn run_with_progress<T: Send>(
    tasks: Vec<Result<T>>,
    work: impl Fn(T, &FileProgress) -> Result<FileReport> + Sync,
) -> Result<Totals> {
    let (style, count) =
        (ProgressStyle::with_template("{wide_bar} {msg} files, {eta} left")?, tasks.len());
    let bar = ProgressBar::new(FILE_STEPS * count as u64)
        .with_style(style)
        .with_message(format!("0/{count}"));
    // These are plain threads, because a rayon thread that waits for an image's patches would start on
    // another file, and the number of files in memory would have no bound.
    let workers = rayon::current_num_threads().min(tasks.len());
    let tasks = Mutex::new(tasks.into_iter());
    let next_task = || tasks.lock().expect("no worker panics").next();
    let totals = Mutex::new(Totals::default());
    let worker = || {
        while let Some(task) = next_task() {
            let progress = FileProgress { bar: bar.clone(), steps: Arc::default() };
            let outcome = task.and_then(|task| work(task, &progress));
            progress.advance(1.0);

            let mut totals = totals.lock().expect("no worker panics");
            match outcome {
                Ok(done) => {
                    totals.done += 1;
                    totals.bytes_in += done.bytes_in;
                    totals.bytes_out += done.bytes_out;
                    for note in &done.notes {
                        bar.suspend(|| warn(note));
                    }
                }
                Err(error) => {
                    totals.failed += 1;
                    bar.suspend(|| report_error(&error));
                }
            }
            bar.set_message(format!("{}/{count}", totals.done + totals.failed));
        }
    };
    std::thread::scope(|scope| {
        // This thread works too, so the job goes on even if there is no memory for another.
        for _ in 1..workers {
            std::thread::Builder::new().spawn_scoped(scope, worker).ok();
        }
        worker();
    });
    bar.finish_and_clear();
    Ok(totals.into_inner().expect("no worker panics"))
}
