//! Measures the host memory that a piece of work takes, with the system's own counters.

/// Runs `work`, and returns how many bytes the process's peak resident memory rose above the resident
/// memory at the start. That includes what a graphics driver maps, and is only as exact as the kernel's
/// counters, which may be off by about 128 kB for each core. Only Linux can reset the peak, so other
/// systems give `None`, as does a sandbox that hides the counters.
pub fn peak_growth<T>(work: impl FnOnce() -> T) -> (T, Option<u64>) {
    let before = reset_peak();
    let result = work();
    let growth = before.zip(peak_resident_bytes());
    (result, growth.map(|(before, after)| after.saturating_sub(before)))
}

/// Lowers the peak to the memory that is resident now, and returns that in bytes.
fn reset_peak() -> Option<u64> {
    if !cfg!(target_os = "linux") {
        return None;
    }
    // glibc keeps freed pages resident, so work that has run before would seem to need no memory.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: `malloc_trim` has no preconditions. It locks each arena, and releases only free pages.
    unsafe {
        libc::malloc_trim(0);
    }
    // Of the commands that this file takes, 5 resets the peak and does nothing else.
    std::fs::write("/proc/self/clear_refs", "5").ok()?;
    peak_resident_bytes()
}

fn peak_resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    let kibibytes: u64 = line.trim_end_matches("kB").trim().parse().ok()?;
    Some(kibibytes << 10)
}
