//! The `run` command.

use super::{Catalogue, Exit, Where, block_on, output, progress::Progress, select};
use crate::{
    report::junit::Junit,
    suite::{Event, Manifest, Options, Runner, Summary},
};
use anyhow::{Context, Result, bail};
use case_dsl::load::closest;
use clap::Args;
use std::{fs, io::IsTerminal, path::PathBuf, time::Instant};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Args)]
pub struct Run {
    /// Manifests, folders of them, or codes and condition names of the catalogue [default: the whole catalogue]
    #[arg(value_name = "PATH|CODE")]
    what: Vec<PathBuf>,
    #[command(flatten)]
    on: Where,
    /// Run only the cases with this id
    #[arg(long = "case", value_name = "ID")]
    cases: Vec<String>,
    /// The evidence folder
    #[arg(long, value_name = "DIR", default_value = "evidence", env = "PGCASE_OUT")]
    out: PathBuf,
    /// How many cases run at once [default: four per core, more while some wait, and four on a URL]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: Option<u16>,
    /// Reset sessions with DISCARD ALL instead of opening new ones: faster, but some state survives it
    #[arg(long)]
    reuse_sessions: bool,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

impl Run {
    pub fn execute(self, catalogue: Catalogue) -> Result<Exit> {
        let started = Instant::now();
        let options = Options {
            targets: self.on.specs()?,
            out: Some(self.out.clone()),
            jobs: self.jobs.map(usize::from),
            reuse_sessions: self.reuse_sessions,
            shared_database: self.on.shared_database,
            observe_only: false,
        };
        let manifests = only_cases(select::manifests(catalogue, &self.what)?, &self.cases)?;
        let (mut progress, mut junit) = (Progress::default(), self.junit.as_ref().map(|_| Junit::default()));
        let summary = run_until_interrupted(options, manifests, |event| {
            progress.on(&event);
            match (event, &mut junit) {
                (Event::Finished(done), Some(junit)) => {
                    junit.add(
                        done.target,
                        done.header.sqlstate,
                        &done.origin.to_string(),
                        done.case.place,
                        done.result,
                    );
                }
                (Event::Unavailable { target, reason }, Some(junit)) if target.required => {
                    junit.add_missing_target(&target.label, reason)
                }
                _ => {}
            }
        })?;
        progress.finish();
        let Summary { passed, failed, errored, skipped, .. } = summary;
        let stored = summary.store_errors.is_empty() && passed + failed + errored + skipped > 0;
        output::say(&format!(
            "{passed} passed, {failed} failed, {errored} errored, {skipped} skipped in {:.2} s{}",
            started.elapsed().as_secs_f64(),
            if stored { format!(". Evidence: {}", self.out.display()) } else { String::new() }
        ));
        summary.store_errors.iter().take(5).for_each(|error| output::error(error));
        if let Some((path, junit)) = self.junit.as_ref().zip(junit) {
            let xml = junit.into_xml()?;
            let write = || fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| fs::write(path, xml));
            write().with_context(|| format!("cannot write {}", path.display()))?;
        }
        match summary {
            Summary { interrupted: true, .. } => {
                output::error("interrupted; the results so far are kept");
                Ok(Exit::Interrupted)
            }
            _ if !summary.missing_targets.is_empty() => bail!("could not have {}", summary.missing_targets.join(", ")),
            _ if !summary.store_errors.is_empty() => Ok(Exit::CannotTell),
            _ if failed + errored > 0 => Ok(Exit::NotHeld),
            _ if passed == 0 => bail!("nothing ran"),
            _ => Ok(Exit::Held),
        }
    }
}

fn only_cases(mut manifests: Vec<Manifest>, ids: &[String]) -> Result<Vec<Manifest>> {
    let known = || manifests.iter().flat_map(|manifest| &manifest.plan.cases).map(|case| case.id.as_str());
    if let Some(id) = ids.iter().find(|id| !known().any(|known| known == *id)) {
        bail!(
            "no case has the id `{id}`{}",
            closest(id, known()).map(|near| format!("; did you mean `{near}`?")).unwrap_or_default()
        );
    }
    if !ids.is_empty() {
        manifests.iter_mut().for_each(|manifest| manifest.plan.cases.retain(|case| ids.contains(&case.id)));
        manifests.retain(|manifest| !manifest.plan.cases.is_empty());
    }
    Ok(manifests)
}

/// The first Ctrl-C, SIGTERM or hang-up lets the run clear up and store what it has. The second ends it at once.
pub fn run_until_interrupted(options: Options, manifests: Vec<Manifest>, on: impl FnMut(Event)) -> Result<Summary> {
    block_on(async {
        let [mut interrupt, mut terminate, mut hang_up] =
            [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?];
        // Output that does not go to a terminal may be under nohup.
        let on_terminal = std::io::stdout().is_terminal();
        let mut next = async || {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, _ = hang_up.recv(), if on_terminal => {} }
        };
        let runner = Runner::new(options);
        let signals = async {
            next().await;
            runner.interrupt();
            next().await;
        };
        tokio::select! {
            biased;
            () = signals => std::process::exit(Exit::Interrupted as i32),
            summary = runner.run(manifests, on) => summary,
        }
    })
}
