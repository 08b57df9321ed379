//! The `zabra` command, with its crash points compiled in.

fn main() -> std::process::ExitCode {
    zabra_cli::main()
}
