//! Fills in `${name}`.

use anyhow::{Context, Result, ensure};
use case_dsl::{
    expect::Expect,
    manifest::Settings,
    sql::{self, Kind},
    template::{self, Builtin, Part},
    value::{Matcher, Param, Scalar},
    wire::Message,
};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Values {
    pub schema: String,
    pub role: String,
    pub database: String,
    pub host: String,
    pub port: String,
    pub password: String,
    pub unique: String,
    pub captured: BTreeMap<String, Option<String>>,
}

impl Values {
    /// The values that another run would not have, for readers that compare evidence.
    pub fn volatile(&self) -> BTreeMap<String, Option<String>> {
        let own = [("role", &self.role), ("database", &self.database), ("port", &self.port), ("unique", &self.unique)];
        own.into_iter().map(|(name, value)| (name.into(), Some(value.clone()))).chain(self.captured.clone()).collect()
    }

    fn builtin(&self, name: Builtin) -> &str {
        match name {
            Builtin::Schema => &self.schema,
            Builtin::Role => &self.role,
            Builtin::Database => &self.database,
            Builtin::Host => &self.host,
            Builtin::Port => &self.port,
            Builtin::Password => &self.password,
            Builtin::Unique => &self.unique,
        }
    }

    fn captured(&self, name: &str) -> Result<Option<&str>> {
        Ok(self.captured.get(name).with_context(|| format!("${{{name}}} was never captured"))?.as_deref())
    }

    fn fill(&self, text: &str, escape: fn(&str) -> String) -> Result<String> {
        let fill = |(_, part)| match part {
            Part::Text(text) => Ok(text.into()),
            Part::Builtin(name) => Ok(escape(self.builtin(name))),
            Part::Captured(name) => {
                self.captured(name)?.map(escape).with_context(|| format!("${{{name}}} is NULL, which has no text"))
            }
        };
        template::parts(text).into_iter().map(fill).collect()
    }

    pub fn text(&self, text: &str) -> Result<String> {
        self.fill(text, str::to_owned)
    }

    /// As `text`, but a name alone may be NULL.
    fn scalar(&self, value: &Scalar) -> Result<Scalar> {
        let Some(text) = &value.0 else { return Ok(Scalar(None)) };
        Ok(Scalar(match template::parts(text)[..] {
            [(_, Part::Captured(name))] => self.captured(name)?.map(str::to_owned),
            _ => Some(self.text(text)?),
        }))
    }

    pub fn sql(&self, text: &str) -> Result<String> {
        let mut filled = String::with_capacity(text.len());
        for (offset, part) in template::parts(text) {
            match part {
                Part::Text(text) => filled += text,
                Part::Captured(name) => push_literal(&mut filled, self.captured(name)?),
                Part::Builtin(name @ (Builtin::Role | Builtin::Database | Builtin::Host)) => {
                    filled += &self.foreign_word(name, text, offset)?;
                }
                Part::Builtin(name) => filled += self.builtin(name),
            }
        }
        Ok(filled)
    }

    /// A name from a URL goes in bare only if it is a plain word. Otherwise it is quoted to suit where it stands.
    fn foreign_word(&self, name: Builtin, sql: &str, offset: usize) -> Result<String> {
        let word = self.builtin(name);
        let plain =
            |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_' || (c == '.' && name == Builtin::Host);
        if word.chars().all(plain) {
            return Ok(word.into());
        }
        ensure!(!word.contains(['\'', '"', '\\', '$', '\n', '*']), "the name `{word}` cannot go into SQL safely");
        let quoted =
            sql::tokens_with_bodies(sql).iter().any(|(kind, range)| *kind == Kind::Quoted && range.contains(&offset));
        Ok(if quoted { word.into() } else { sql::identifier(word) })
    }

    /// As `sql`, with each whole word that `bind` names replaced by its value.
    pub fn statement(&self, text: &str, bind: &BTreeMap<String, Scalar>) -> Result<String> {
        if bind.is_empty() {
            return self.sql(text);
        }
        let (mut filled, mut from) = (String::new(), 0);
        for (kind, range) in sql::tokens_with_bodies(text) {
            let Some(value) = bind.get(&text[range.clone()]).filter(|_| kind == Kind::Word) else { continue };
            filled += &self.sql(&text[from..range.start])?;
            match value.0.as_deref().map(|text| (text, template::parts(text))) {
                Some((text, parts)) if matches!(parts[..], [(_, Part::Builtin(_))]) => filled += &self.sql(text)?,
                _ => push_literal(&mut filled, self.scalar(value)?.0.as_deref()),
            }
            from = range.end;
        }
        Ok(filled + &self.sql(&text[from..])?)
    }

    pub fn params(&self, params: &[Param]) -> Result<Vec<Param>> {
        let fill = |param: &Param| match param {
            Param::Text(value) => self.scalar(value).map(Param::Text),
            binary => Ok(binary.clone()),
        };
        params.iter().map(fill).collect()
    }

    pub fn message(&self, message: &Message) -> Result<Message> {
        let mut message = message.clone();
        match &mut message {
            Message::Query(sql) => *sql = self.sql(sql)?,
            Message::Parse(parse) => parse.sql = self.sql(&parse.sql)?,
            Message::Bind(bind) => bind.params = self.params(&bind.params)?,
            _ => {}
        }
        Ok(message)
    }

    pub fn settings<'a>(&self, settings: &'a Settings) -> Result<Vec<(&'a str, String)>> {
        settings.iter().map(|(name, value)| Ok((name.as_str(), self.text(&value.0)?))).collect()
    }

    pub fn expect(&self, expect: &Expect) -> Result<Expect> {
        let (mut filled, mut outcome) = (expect.clone(), Ok(()));
        filled.each_leaf(|_, leaf| {
            let new = match &*leaf {
                Matcher::Is(value) => self.scalar(value).map(Matcher::Is),
                Matcher::Contains(text) => self.text(text).map(Matcher::Contains),
                Matcher::Matches(pattern) => self.fill(pattern, regex::escape).map(Matcher::Matches),
                _ => return,
            };
            match new {
                Ok(new) => *leaf = new,
                Err(error) => outcome = Err(error),
            }
        });
        outcome.map(|()| filled)
    }
}

/// A letter or a quote just before a literal would change how it is read.
fn push_literal(sql: &mut String, value: Option<&str>) {
    if sql.ends_with(|c: char| c.is_alphanumeric() || "'&_".contains(c)) {
        sql.push(' ');
    }
    *sql += &sql::literal(value);
}
