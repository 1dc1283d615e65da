//! What `run` shows: a bar on a terminal and a line per case otherwise, each failure in full, and a table at the end.

use super::output::{self, BAD, GOOD, WARY};
use crate::{
    report::{failure, printable},
    suite::{Event, Finished},
};
use case_dsl::{SqlState, Version, evidence::Status};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::{
    collections::{BTreeMap, BTreeSet},
    io::IsTerminal,
};

#[derive(Default)]
struct Tally {
    server_version: String,
    statuses: BTreeMap<Status, usize>,
    native: BTreeSet<SqlState>,
}

#[derive(Default)]
pub struct Progress {
    bar: Option<ProgressBar>,
    targets: BTreeMap<String, Tally>,
    /// On a terminal, skips are counted by reason instead of listed.
    skips: BTreeMap<String, usize>,
    troubled: Vec<String>,
}

impl Progress {
    pub fn on(&mut self, event: &Event) {
        match event {
            Event::Planned(count) if std::io::stdout().is_terminal() => {
                let style =
                    ProgressStyle::with_template("{wide_bar} {pos}/{len} {elapsed} {msg:24}").expect("a template");
                let bar =
                    ProgressBar::with_draw_target(Some(*count as u64), ProgressDrawTarget::stdout()).with_style(style);
                self.bar = Some(bar).filter(|bar| !bar.is_hidden());
            }
            Event::Planned(_) => {}
            Event::Finished(done) => self.finished(done),
            Event::Unavailable { target, reason } if target.required => {
                self.aside(|| output::error(&format!("target {}: {reason}", target.label)));
            }
            Event::Unavailable { target, reason } => self.aside(|| {
                output::to_stderr(&format!(
                    "{WARY}note{WARY:#}: going on without target {}: {}",
                    target.label,
                    printable(reason)
                ));
            }),
        }
    }

    fn aside(&self, print: impl FnOnce()) {
        match &self.bar {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }

    fn finished(&mut self, Finished { origin, header, case, target, environment, result }: &Finished) {
        let tally = self.targets.entry((*target).into()).or_default();
        tally.server_version.clone_from(&environment.server_version);
        *tally.statuses.entry(result.status).or_default() += 1;
        tally.native.extend(result.observed_natively(header.sqlstate).then_some(header.sqlstate));
        let name = format!("{} {} on {target}", header.sqlstate, case.id);
        let reason = printable(result.reason.as_deref().unwrap_or_default());
        match (result.status, &self.bar) {
            (Status::Passed, None) => output::say(&format!("{GOOD}passed{GOOD:#}  {name}")),
            (Status::Skipped, None) => output::say(&format!("{WARY}skipped{WARY:#} {name}: {reason}")),
            (Status::Passed, Some(_)) => {}
            (Status::Skipped, Some(_)) => {
                let reason =
                    if reason.starts_with("it is for PostgreSQL") { "it is for other versions".into() } else { reason };
                *self.skips.entry(reason).or_default() += 1;
            }
            (status, _) => {
                let text = failure::describe(&origin.to_string(), case.place, result);
                self.aside(|| output::say(&format!("{BAD}{:7}{BAD:#} {name}: {text}\n", status.as_str())));
                self.troubled.push(format!("{BAD}{:7}{BAD:#} {name}", status.as_str()));
            }
        }
        if let Some(bar) = &self.bar {
            if !self.troubled.is_empty() {
                bar.set_message(format!("{} did not pass", self.troubled.len()));
            }
            bar.inc(1);
        }
    }

    pub fn finish(self) {
        self.bar.inspect(|bar| bar.finish_and_clear());
        self.skips.iter().for_each(|(reason, count)| output::say(&format!("{WARY}skipped{WARY:#} {count}: {reason}")));
        let mut targets: Vec<_> = self.targets.into_iter().collect();
        targets.sort_by_key(|(_, tally)| Version::from_banner(&tally.server_version));
        let head = ["target", "server", "passed", "failed", "errored", "skipped", "codes observed natively"];
        let mut rows = vec![head.map(String::from).to_vec()];
        for (label, tally) in targets {
            let counts = [Status::Passed, Status::Failed, Status::Errored, Status::Skipped]
                .map(|status| tally.statuses.get(&status).copied().unwrap_or(0));
            let counts = counts.into_iter().chain([tally.native.len()]).map(|count| count.to_string());
            rows.push([label, tally.server_version].into_iter().chain(counts).collect());
        }
        if rows.len() > 1 {
            output::say(&format!("\n{}\n", output::table(&rows)));
        }
        self.troubled.iter().for_each(|line| output::say(line));
    }
}
