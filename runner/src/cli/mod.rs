//! The `pgcase` command line.

mod author;
mod diff;
mod explain;
mod output;
mod probe;
mod progress;
mod recipe;
mod recognise;
mod report;
mod run;
mod select;
mod targets;
mod verify;

use crate::target::Spec;
use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};
use std::process::ExitCode;

/// The built-in manifests: file names and contents.
pub type Catalogue = &'static [(&'static str, &'static [u8])];

#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Held = 0,
    /// A case failed or errored, or evidence differs or does not verify.
    NotHeld = 1,
    /// Bad input, a required target missing, or nothing ran.
    CannotTell = 2,
    Interrupted = 130,
}

/// Proves how PostgreSQL fails: runs cases written as JSON on real, disposable servers, and writes evidence.
#[derive(Parser)]
#[command(name = "pgcase", version, after_help = EXIT_STATUS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXIT_STATUS: &str = "Exit status: 0 all held; 1 a case failed or errored, or evidence differs or does not verify; \
                           2 bad input, a required target missing, or nothing ran; 130 interrupted.";

#[derive(Subcommand)]
enum Command {
    /// Run cases and write evidence
    Run(run::Run),
    /// Check manifests without running them
    Validate(author::Validate),
    /// Write a manifest to start from
    New(author::New),
    /// Rewrite manifests in one readable layout
    Fmt(author::Fmt),
    /// Print the JSON Schema of manifests
    Schema {
        /// Print that of evidence instead
        #[arg(long)]
        evidence: bool,
    },
    /// Run SQL on several versions and compare the answers
    Probe(probe::Probe),
    /// Say what a code, a condition name or an error message means, and how to reproduce and repair it
    Explain(explain::Explain),
    /// Compare the evidence of two targets, or of two runs
    Diff(diff::Diff),
    /// Check that evidence is whole, unchanged and made from today's manifests
    Verify(verify::Verify),
    /// Build a static site from evidence
    Report(report::Report),
    /// List, install or remove PostgreSQL versions
    Targets(targets::Targets),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// The options that say where cases run.
#[derive(Args)]
struct Where {
    /// 18, 17.4, 10-18, latest, all, a folder of binaries or a postgres:// URL, each with an optional NAME= before it
    /// [default: PGCASE_TARGETS]
    #[arg(long = "target", short, value_name = "T")]
    targets: Vec<String>,
    /// Run on a URL even if its database holds someone's tables
    #[arg(long)]
    shared_database: bool,
}

impl Where {
    fn specs(&self) -> Result<Vec<Spec>> {
        if self.targets.is_empty() { Spec::from_env() } else { Spec::parse(&self.targets) }
    }
}

/// Runs async work to its end, without waiting for a download or a lock that an interrupt has left behind.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

pub fn main(catalogue: Catalogue) -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => {
            output::to_stderr(error.render().ansi().to_string().trim_end());
            return ExitCode::from(Exit::CannotTell as u8);
        }
        Err(help) => help.exit(),
    };
    let outcome = match cli.command {
        Command::Run(run) => run.execute(catalogue),
        Command::Validate(validate) => validate.execute(catalogue),
        Command::New(new) => new.execute(catalogue),
        Command::Fmt(fmt) => fmt.execute(),
        Command::Probe(probe) => probe.execute(),
        Command::Explain(explain) => explain.execute(catalogue),
        Command::Diff(diff) => diff.execute(),
        Command::Verify(verify) => verify.execute(catalogue),
        Command::Report(report) => report.execute(),
        Command::Targets(targets) => targets.execute(),
        Command::Schema { evidence } => output::document(&format!(
            "{:#}",
            if evidence { case_dsl::schema::evidence() } else { case_dsl::schema::manifest() }
        )),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "pgcase", &mut script);
            output::document(String::from_utf8_lossy(&script).trim_end())
        }
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        output::error(&format!("{error:#}"));
        Exit::CannotTell
    }) as u8)
}
