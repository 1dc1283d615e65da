//! PostgreSQL versions and ranges of them.

use databake::Bake;
use std::{fmt, str::FromStr};

/// The oldest major that pgcase can run.
pub const OLDEST_MAJOR: u32 = 10;
/// The newest major that the catalogue was verified on: where `latest` and `all` end.
pub const NEWEST_VERIFIED_MAJOR: u32 = 18;

pub(crate) const RANGE_PATTERN: &str =
    r"^ *[1-9][0-9]{1,2}(\.[0-9]{1,3})?( *\+| *- *[1-9][0-9]{1,2}(\.[0-9]{1,3})?)? *$";
pub(crate) const RANGE_FORMS: &str = "write a version from 10 up as \"10\", \"10-17\", \"14+\" or \"18.7+\"";

const LAST: u32 = 9999;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Bake)]
#[databake(path = case_dsl::version)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

impl Version {
    /// Reads the number that text such as `18.6 (Homebrew)` or `19beta1` starts with.
    pub fn from_banner(text: &str) -> Option<Self> {
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let mut parts = text[..end].split('.').map(|part| part.parse().ok().filter(|n| *n < LAST));
        Some(Self { major: parts.next()??, minor: parts.next().flatten().unwrap_or(0) })
    }

    /// As `server_version_num` gives it.
    pub fn number(self) -> u32 {
        self.major * 10000 + self.minor
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// Every version from `first` to `last`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Bake)]
#[databake(path = case_dsl::version)]
pub struct VersionRange {
    pub first: Version,
    pub last: Version,
}

impl VersionRange {
    pub const fn major(major: u32) -> Self {
        Self { first: Version { major, minor: 0 }, last: Version { major, minor: LAST } }
    }

    pub fn contains(self, version: Version) -> bool {
        (self.first..=self.last).contains(&version)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    /// Whether it is written with `+`.
    pub fn is_open(self) -> bool {
        self.last.major == LAST
    }

    /// The first version in the range and the first one past it: the only places where an answer can change.
    pub(crate) fn edges(self) -> impl Iterator<Item = Version> {
        let past = match self.last {
            Version { major, minor: LAST } => Version { major: major + 1, minor: 0 },
            Version { major, minor } => Version { major, minor: minor + 1 },
        };
        [Some(self.first), (!self.is_open()).then_some(past)].into_iter().flatten()
    }
}

impl FromStr for VersionRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let end = |text: &str, default: u32| {
            let number = |text: &str| text.parse().ok().filter(|n| *n < 1000 && !text.starts_with('+'));
            let version = match text.trim().split_once('.') {
                Some((major, minor)) => Version { major: number(major)?, minor: number(minor)? },
                None => Version { major: number(text.trim())?, minor: default },
            };
            (version.major >= OLDEST_MAJOR).then_some(version)
        };
        let (first, last) = match (text.trim().strip_suffix('+'), text.split_once('-')) {
            (Some(first), _) => (end(first, 0), Some(Version { major: LAST, minor: LAST })),
            (None, Some((first, last))) => (end(first, 0), end(last, LAST)),
            (None, None) => (end(text, 0), end(text, LAST)),
        };
        match first.zip(last) {
            Some((first, last)) if first <= last => Ok(Self { first, last }),
            Some(_) => Err(format!("the range `{text}` ends before it starts")),
            None => Err(format!("`{text}` is not a version from {OLDEST_MAJOR} up")),
        }
    }
}

impl fmt::Display for VersionRange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let end = |v: Version, whole: u32| if v.minor == whole { v.major.to_string() } else { v.to_string() };
        if self.first == self.last {
            write!(f, "{}", self.first)
        } else if self.is_open() {
            write!(f, "{}+", end(self.first, 0))
        } else if *self == Self::major(self.first.major) {
            write!(f, "{}", self.first.major)
        } else {
            write!(f, "{}-{}", end(self.first, 0), end(self.last, LAST))
        }
    }
}
