//! The `loadgen` command.

fn main() -> std::process::ExitCode {
    servemark::main(loadgen::cli::run)
}
