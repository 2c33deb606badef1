//! The `allotter` binary.

use std::process::ExitCode;

// Every actor message is a small allocation, often freed on another thread.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    allotter::cli::main()
}
