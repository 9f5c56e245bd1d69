//! The reference inference engine.

fn main() -> std::process::ExitCode {
    servemark::cli::main(engine::cli::run)
}
