//! The reference inference engine.

fn main() -> std::process::ExitCode {
    servemark::main(engine::cli::run)
}
