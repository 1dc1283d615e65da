//! `${name}` in a manifest's text.

/// A name that the runner supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    Schema,
    Role,
    Database,
    Host,
    Port,
    Password,
    Unique,
}

pub const BUILTINS: [(&str, Builtin); 7] = [
    ("schema", Builtin::Schema),
    ("role", Builtin::Role),
    ("database", Builtin::Database),
    ("host", Builtin::Host),
    ("port", Builtin::Port),
    ("password", Builtin::Password),
    ("unique", Builtin::Unique),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part<'a> {
    Text(&'a str),
    Builtin(Builtin),
    Captured(&'a str),
}

pub(crate) fn builtin(name: &str) -> Option<Builtin> {
    BUILTINS.iter().find(|(known, _)| *known == name).map(|(_, builtin)| *builtin)
}

/// The `${name}` that `text` starts with, and its length.
pub(crate) fn name_at(text: &str) -> Option<(Part<'_>, usize)> {
    let rest = text.strip_prefix("${")?;
    let (name, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?);
    let part = builtin(name).map_or(Part::Captured(name), Part::Builtin);
    (after.starts_with('}') && name.starts_with(|c: char| !c.is_ascii_digit())).then_some((part, name.len() + 3))
}

/// Splits text at its names, giving each part with its offset. `$$` is taken first, so `$${` never starts a name.
pub fn parts(text: &str) -> Vec<(usize, Part<'_>)> {
    let (mut parts, mut start, mut at) = (Vec::new(), 0, 0);
    while let Some(found) = text[at..].find('$') {
        at += found;
        if let Some((name, length)) = name_at(&text[at..]) {
            if start < at {
                parts.push((start, Part::Text(&text[start..at])));
            }
            parts.push((at, name));
            at += length;
            start = at;
        } else {
            at += if text[at..].starts_with("$$") { 2 } else { 1 };
        }
    }
    if start < text.len() {
        parts.push((start, Part::Text(&text[start..])));
    }
    parts
}
