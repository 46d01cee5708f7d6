//! Guards against a crash in NVIDIA's driver when the process ends.

use std::collections::BTreeSet;
use std::ffi::CString;

/// Keeps the driver's libraries in memory for good.
///
/// If a device is still open when the process ends, the driver can unload its libraries while one of its threads still
/// runs in them. A program that has done all its work then dies of a segmentation fault.
pub(super) fn keep_driver_loaded() {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let files = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    let libraries: BTreeSet<_> = files.filter(|file| file.contains("/libnvidia-")).collect();
    for library in libraries.into_iter().flat_map(CString::new) {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        // SAFETY: the name is a C string, and with `RTLD_NOLOAD` the call loads and runs no code.
        #[allow(unsafe_code)]
        unsafe {
            libc::dlopen(library.as_ptr(), flags);
        }
    }
}
