//! The `zabra` command.

fn main() -> std::process::ExitCode {
    zabra_cli::main()
}
