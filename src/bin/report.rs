//! The `report` command.

fn main() -> std::process::ExitCode {
    servemark::cli::main(reports::cli::run)
}
