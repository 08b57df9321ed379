//! The `zabra` command, with its crash points and planted bugs compiled in.

fn main() -> std::process::ExitCode {
    zabra_cli::main()
}
