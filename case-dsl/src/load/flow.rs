//! Follows each session through a case's steps, to refuse the steps that cannot work.

use super::problem::{Problems, closest};
use crate::{
    manifest::ACTIONS,
    plan::{Action, Case, DEFAULT_SESSION},
};
use std::collections::{BTreeMap, HashSet};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    /// The statement of the step with this index has not been waited for.
    Pending(usize),
    Closed,
    /// A step of this session was refused, so what state its author meant it to be in is anyone's guess.
    Unknown,
}

pub fn check(case: &Case, at: &str, pointers: &[String], problems: &mut Problems) {
    let mut names = HashSet::new();
    for (name, at) in case.steps.iter().zip(pointers).filter_map(|(step, at)| Some((step.name.as_ref()?, at))) {
        if !names.insert(name) {
            problems.at(&format!("{at}/name"), format!("two steps have the name `{name}`"), "rename one");
        }
    }
    if problems.lost(at, &["session", "blocks", "background", "process", "setup"]) || problems.lost(at, &ACTIONS) {
        return;
    }
    let mut sessions = BTreeMap::new();
    if !case.setup.is_empty() {
        sessions.insert(DEFAULT_SESSION, State::Open);
    }
    for (index, step) in case.steps.iter().enumerate().filter(|(_, step)| step.action.has_session()) {
        let name = step.session.as_str();
        let state = sessions.get(name).copied();
        let sends = matches!(step.action, Action::Sql(_) | Action::Until(_) | Action::Wire(_));
        let connects = matches!(step.action, Action::Connect(_));
        let fault = match state {
            _ if problems.is_full() => return,
            Some(State::Unknown) => continue,
            None if !sends && !connects => Some((
                "has not been opened",
                match closest(name, sessions.keys().copied()) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => "name a session that an earlier step uses".into(),
                },
            )),
            Some(State::Closed) if !connects => {
                Some(("is closed by now", "open it again with `connect`, or use a new name".into()))
            }
            Some(State::Pending(_)) if sends || connects => {
                Some(("is still busy with a statement", "put a \"wait\": \"result\" step for it first".into()))
            }
            Some(State::Open) if step.action == Action::WaitResult => {
                Some(("has nothing pending", "give its statement \"blocks\": true or \"background\": true".into()))
            }
            _ => None,
        };
        if let Some((fault, help)) = fault {
            problems.at(&pointers[index], format!("session `{name}` {fault}"), help);
            // A session that was never opened may be another one, misspelt.
            let meant = closest(name, sessions.keys().copied()).filter(|_| state.is_none());
            sessions.extend([Some(name), meant].into_iter().flatten().map(|name| (name, State::Unknown)));
            continue;
        }
        let next = match &step.action {
            action if action.is_pending() => State::Pending(index),
            Action::WaitClosed | Action::Disconnect => State::Closed,
            Action::Cancel | Action::Server(..) => continue,
            _ => State::Open,
        };
        sessions.insert(name, next);
    }
    // The step that was refused may be the one that was to wait.
    if sessions.values().any(|state| *state == State::Unknown) {
        return;
    }
    for (name, state) in sessions {
        if let State::Pending(index) = state {
            let help =
                format!("add {{\"session\": \"{name}\", \"wait\": \"result\"}}, so that an error cannot go unseen");
            problems.at(&pointers[index], "nothing waits for this statement", help);
        }
    }
}
