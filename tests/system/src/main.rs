//! The `zabra` command under another name, because Cargo gives a test only its own package's binaries.

fn main() -> std::process::ExitCode {
    zabra_cli::main()
}
