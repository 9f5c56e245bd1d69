//! The `report` command.

fn main() -> std::process::ExitCode {
    servemark::main(reports::cli::run)
}
