//! What `--target` and `PGCASE_TARGETS` name.

use crate::session::url::Url;
use anyhow::{Context, Result, anyhow, bail, ensure};
use case_dsl::{
    VersionRange,
    manifest::LABEL_PATTERN,
    version::{NEWEST_VERIFIED_MAJOR, OLDEST_MAJOR},
};
use regex::Regex;
use std::path::{Path, PathBuf};

/// One target, under the label that evidence knows it by.
#[derive(Clone, PartialEq)]
pub struct Spec {
    pub label: String,
    pub(crate) source: Source,
    /// Whether the run fails if it cannot be had.
    pub required: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Source {
    /// One major or one release.
    Version(VersionRange),
    Folder(PathBuf),
    Url(Box<Url>),
}

pub(crate) fn is_url(text: &str) -> bool {
    text.starts_with("postgres://") || text.starts_with("postgresql://")
}

/// `NAME` and the rest of `NAME=rest`.
fn split_name(text: &str) -> (Option<&str>, &str) {
    match text.split_once('=') {
        Some((name, rest)) if !name.contains(['/', ':']) => (Some(name), rest),
        _ => (None, text),
    }
}

/// Splits at commas. One in a URL, as in a password, splits only where another target begins after it.
fn split_list(list: &str) -> Vec<&str> {
    let first = |rest: &'_ str| split_name(rest.split(',').next().unwrap_or(rest).trim()).1.to_owned();
    let is_target =
        |text: String| text.is_empty() || is_url(&text) || versions(&text).is_some() || Path::new(&text).is_dir();
    let (mut items, mut rest) = (Vec::new(), list);
    while !rest.is_empty() {
        let host = rest.find("://").filter(|_| is_url(&first(rest))).map(|at| {
            let authority = rest[at + 3..].split('/').next().unwrap_or_default();
            at + 3 + authority.find('@').unwrap_or(0)
        });
        let splits = |at: &usize| host.is_none_or(|host| *at >= host && is_target(first(&rest[at + 1..])));
        let end = rest.match_indices(',').map(|(at, _)| at).find(splits).unwrap_or(rest.len());
        items.extend(Some(rest[..end].trim()).filter(|item| !item.is_empty()));
        rest = rest.get(end + 1..).unwrap_or_default();
    }
    items
}

fn as_label(text: &str) -> String {
    let words =
        text.split(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '_').filter(|word| !word.is_empty());
    let label: String =
        words.collect::<Vec<_>>().join("-").trim_start_matches(['.', '_', '-']).chars().take(64).collect();
    if label.is_empty() { "local".into() } else { label }
}

/// The versions that `18`, `17.4`, `10-18`, `14+`, `latest` or `all` stand for. `None` for any other kind of text.
pub fn versions(text: &str) -> Option<Result<Vec<VersionRange>>> {
    let majors = |first, last| Ok((first..=last).map(VersionRange::major).collect());
    Some(match text.to_lowercase().trim_start_matches("pg") {
        "latest" => majors(NEWEST_VERIFIED_MAJOR, NEWEST_VERIFIED_MAJOR),
        "all" => majors(OLDEST_MAJOR, NEWEST_VERIFIED_MAJOR),
        text if text.is_empty()
            || !text.bytes().all(|byte| b"0123456789.-+".contains(&byte))
            || text.starts_with('.') =>
        {
            return None;
        }
        text => text.parse().map_err(anyhow::Error::msg).and_then(|range: VersionRange| match range {
            _ if range.first == range.last => Ok(vec![range]),
            _ if text.contains('.') => bail!("a range of targets is between majors, such as 10-18"),
            _ if range.is_open() => majors(range.first.major, NEWEST_VERIFIED_MAJOR.max(range.first.major)),
            _ => majors(range.first.major, range.last.major),
        }),
    })
}

impl Spec {
    pub fn version(version: VersionRange) -> Self {
        Self { label: format!("pg{version}"), source: Source::Version(version), required: true }
    }

    /// Parses targets, each text being one or a comma-separated list. One that is named twice counts once.
    pub fn parse(texts: &[impl AsRef<str>]) -> Result<Vec<Self>> {
        let mut specs: Vec<Self> = Vec::new();
        for text in texts.iter().map(AsRef::as_ref) {
            let items = if Path::new(split_name(text).1).is_dir() { vec![text] } else { split_list(text) };
            ensure!(!items.is_empty(), "a target is empty; name a version, a folder of binaries or a URL");
            // Text with one of these marks may hold a password, in a URL or in libpq's other syntax.
            let parse = |item| Self::parse_one(item, text.contains([':', '@', '=']));
            for spec in items.into_iter().map(parse).collect::<Result<Vec<_>>>()?.into_iter().flatten() {
                match specs.iter().find(|other| other.label == spec.label) {
                    Some(same) if *same == spec => {}
                    Some(_) => bail!("two targets have the label `{}`; put NAME= before one", spec.label),
                    None => specs.push(spec),
                }
            }
        }
        Ok(specs)
    }

    /// The targets in `PGCASE_TARGETS`.
    pub fn from_env() -> Result<Vec<Self>> {
        let list = std::env::var("PGCASE_TARGETS").ok().filter(|list| !list.trim().is_empty());
        Self::parse(list.as_slice()).context("PGCASE_TARGETS")
    }

    fn parse_one(text: &str, secret: bool) -> Result<Vec<Self>> {
        let (name, text) = split_name(text);
        let one = |label: &str, source| vec![Self { label: as_label(label), source, required: true }];
        let mut specs = if is_url(text) {
            let url = Url::parse(text)?;
            one(&format!("{}-{}", url.host(), url.port()), Source::Url(Box::new(url)))
        } else if let Some(versions) = versions(text) {
            let unnamed = |error| if secret { anyhow!("a target is not a version that pgcase knows") } else { error };
            versions.map_err(unnamed)?.into_iter().map(Self::version).collect()
        } else if let Ok(folder) = Path::new(text).canonicalize() {
            let named = if folder.ends_with("bin") { folder.parent().unwrap_or(&folder) } else { &folder };
            one(&format!("bin-{}", named.file_name().unwrap_or_default().display()), Source::Folder(folder.clone()))
        } else {
            let shown = if secret { "a target".into() } else { format!("`{text}`") };
            bail!(
                "{shown} is not a version (18, 17.4, 10-18, latest, all), a folder that exists, or a postgres:// URL"
            );
        };
        if let Some(name) = name {
            ensure!(Regex::new(LABEL_PATTERN)?.is_match(name), "a target's NAME is letters, digits, `_`, `.` and `-`");
            let several = specs.len() > 1;
            for spec in &mut specs {
                spec.label = if several { format!("{name}-{}", spec.label) } else { name.into() };
            }
        }
        Ok(specs)
    }
}
