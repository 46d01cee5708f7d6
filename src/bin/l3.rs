//! The `l3` command. Its code is in the library, so that the Python package can install it too.

fn main() -> std::process::ExitCode {
    l3_codec::cli::run(std::env::args_os())
}
