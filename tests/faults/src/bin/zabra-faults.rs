//! Runs the fault tests. See `docs/testing.md`.

fn main() -> std::process::ExitCode {
    zabra_faults::main()
}
