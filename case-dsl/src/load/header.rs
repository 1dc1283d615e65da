//! The meaning of a manifest's top level.

use super::{
    case,
    problem::{Problems, suggest},
    source::join,
};
use crate::{
    Version, VersionRange, code,
    document::Document,
    manifest::{self, Manifest},
    plan::{Header, Plan, Target},
    version::{NEWEST_VERIFIED_MAJOR, OLDEST_MAJOR},
};
use serde_json::Value;
use std::collections::{HashMap, HashSet};

pub fn plan(manifest: Manifest, value: Value, problems: &mut Problems) -> Option<Plan> {
    let sqlstate = manifest.sqlstate;
    let mut code = value.get("sqlstate").map(|_| sqlstate);
    let known = sqlstate.condition().map(|condition| condition.name);
    if let (Some(name), Some(_)) = (&manifest.condition_name, code) {
        let other = code::named(name).next();
        let owner = other.map(|other| format!("`{name}` is {}", other.code));
        // The name may be right and the code wrong, and then no case is at fault for not checking the code.
        code = code.filter(|_| other.is_none() || known.is_some_and(|known| known.eq_ignore_ascii_case(name)));
        match (known, owner) {
            (Some(known), owner) if !known.eq_ignore_ascii_case(name) => {
                let help = format!("write `{known}`{}", owner.map(|owner| format!("; {owner}")).unwrap_or_default());
                problems.at("/condition_name", format!("{sqlstate} is not `{name}`"), help);
            }
            (None, Some(owner)) => problems.at("/sqlstate", format!("PostgreSQL does not define {sqlstate}"), owner),
            _ => {}
        }
    }
    let targets = manifest.targets.iter().filter_map(|(label, written)| target(label, written, problems)).collect();

    let mut ids = HashSet::new();
    for (index, case) in manifest.cases.iter().enumerate().filter(|(_, case)| !case.id.is_empty()) {
        if !ids.insert(case.id.clone()) {
            problems.at(&format!("/cases/{index}/id"), format!("two cases have the id `{}`", case.id), "rename one");
            problems.damage(format!("/cases/{index}/id"));
        }
    }
    let mut snippets = HashMap::new();
    for (index, snippet) in manifest.snippets.iter().enumerate() {
        let (owner, at) = (snippet.case_id.as_ref().unwrap_or(&snippet.id), format!("/snippets/{index}/case_id"));
        if !ids.contains(owner) && !problems.is_full() && !problems.lost("/cases", &["id"]) {
            let known = manifest.cases.iter().map(|case| case.id.as_str());
            problems.at(&at, format!("no case has the id `{owner}`"), suggest(owner, known));
            problems.damage("/snippets".into());
        } else if snippets.insert(owner.as_str(), (index, snippet)).is_some() {
            problems.damage("/snippets".into());
            problems.at(&at, format!("case `{owner}` already has an entry in `snippets`"), "merge the two entries");
        }
    }

    let check = |(index, case): (usize, manifest::Case)| {
        let snippet = snippets.get(case.id.as_str()).copied();
        case::plan(case, &format!("/cases/{index}"), code, snippet, problems)
    };
    let cases: Vec<_> = manifest.cases.into_iter().enumerate().map(check).collect();
    problems.is_empty().then(|| {
        let document = Document::new(value, &cases);
        let condition_name = known.map(str::to_owned).or(manifest.condition_name);
        let case_ids = cases.iter().map(|case| case.id.clone()).collect();
        Plan { header: Header { sqlstate, condition_name, targets, case_ids, document }, cases }
    })
}

fn target(label: &str, written: &manifest::Target, problems: &mut Problems) -> Option<Target> {
    let at = join("/targets", label);
    let named_major = |text: &str| {
        let words = text.rsplit(':').next().unwrap_or(text).split(|c: char| !c.is_ascii_digit() && c != '.');
        let major = words.filter_map(Version::from_banner).next()?.major;
        (major >= OLDEST_MAJOR).then(|| VersionRange::major(major))
    };
    let version = match (&written.version, &written.binary, &written.image) {
        (Some(version), None, None) if version.0 == "latest" => Some(VersionRange::major(NEWEST_VERIFIED_MAJOR)),
        (Some(version), None, None) => version.0.parse().ok().filter(|_| !version.0.contains(['-', '+'])),
        (None, Some(text), None) | (None, None, Some(text)) => named_major(text),
        _ => {
            problems.at(
                &at,
                "a target takes exactly one of `version`, `binary` and `image`",
                "write {\"version\": \"18\"}",
            );
            return None;
        }
    };
    if version.is_none() {
        let message = format!("target `{label}` does not name one version from {OLDEST_MAJOR} up");
        problems.at(&at, message, "write {\"version\": \"18\"}, \"17.4\" or \"latest\"");
    }
    Some(Target { label: label.into(), version: version?, required: written.required.unwrap_or(true) })
}
