//! The `loadgen` command.

/// It keeps the state of many streams on few pages, which makes each chunk cheaper to read.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    servemark::cli::main(loadgen::cli::run)
}
