//! The `pgcase` command: the runner's command line, with the catalogue built in.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    pgcase_runner::cli::main(include!(concat!(env!("OUT_DIR"), "/catalogue.rs")))
}
