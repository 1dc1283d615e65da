//! Gathers the server's messages into a step's answer, in bounded memory.

use super::{
    Key,
    frames::Frame,
    request::{Preamble, Request},
};
use crate::text::decode;
use anyhow::{Context, Result, bail, ensure};
use bytes::Buf;
use case_dsl::{
    evidence::{Answer, Cut, Diagnostic},
    expect::TxStatus,
    field::Field,
    wire::Reply,
};
use std::collections::HashMap;

/// How many rows, notices or errors of a step are kept.
const COUNT_LIMIT: usize = 1000;
/// How many bytes of each are kept.
const SIZE_LIMIT: usize = 1 << 20;
const REPLY_LIMIT: usize = 2 * COUNT_LIMIT;

#[derive(Default)]
pub struct Recorder {
    pub answer: Answer,
    pub key: Option<Key>,
    pub parameters: HashMap<String, String>,
    pub status: Option<TxStatus>,
    /// Whether the server has said that it ends the session.
    pub fatal: bool,
    preamble: Preamble,
    all_rows: bool,
    /// Whether `answer.rows` and `answer.tag` belong to a statement that is over.
    ended: bool,
    row_bytes: usize,
    notice_bytes: usize,
    error_bytes: usize,
}

impl Recorder {
    pub fn expect(&mut self, request: &Request) {
        (self.preamble, self.all_rows) = (request.preamble, request.all_rows);
    }

    pub fn take(&mut self) -> Answer {
        (self.row_bytes, self.notice_bytes, self.error_bytes, self.ended) = (0, 0, 0, false);
        std::mem::take(&mut self.answer)
    }

    /// Returns the message's name, unless it is one that may come at any time.
    pub fn record(&mut self, frame: &Frame) -> Result<Option<Reply>> {
        let reply = match frame.tag {
            b'1' => Reply::ParseComplete,
            b'2' => Reply::BindComplete,
            b'3' => Reply::CloseComplete,
            b't' => Reply::ParameterDescription,
            b'T' => Reply::RowDescription,
            b'n' => Reply::NoData,
            b'D' => Reply::DataRow,
            b'C' => Reply::CommandComplete,
            b'I' => Reply::EmptyQueryResponse,
            b's' => Reply::PortalSuspended,
            b'G' => Reply::CopyInResponse,
            b'H' => Reply::CopyOutResponse,
            b'W' => Reply::CopyBothResponse,
            b'd' => Reply::CopyData,
            b'c' => Reply::CopyDone,
            b'V' => Reply::FunctionCallResponse,
            b'E' => Reply::ErrorResponse,
            b'Z' => Reply::ReadyForQuery,
            _ => return self.aside(frame).map(|()| None),
        };
        if self.preamble.replies > 0 && !matches!(reply, Reply::ErrorResponse | Reply::ReadyForQuery) {
            self.preamble.replies -= 1;
            return Ok(Some(reply));
        }
        self.content(reply, frame).with_context(|| format!("the server sent a malformed {reply:?}"))?;
        if self.answer.replies.len() < REPLY_LIMIT {
            self.answer.replies.push(reply);
        } else {
            self.cut(Cut::Replies);
        }
        Ok(Some(reply))
    }

    fn aside(&mut self, frame: &Frame) -> Result<()> {
        let mut body = &frame.body[..];
        match frame.tag {
            b'K' | b'R' | b'v' if self.status.is_some() => bail!("the server sent a login message after the login"),
            b'K' => self.key = Some(Key { pid: body.try_get_i32()?, secret: body.try_get_i32()? }),
            b'S' if self.parameters.len() < 100 => {
                let mut words = body.split(|byte| *byte == 0).map(decode);
                self.parameters.extend(words.next().zip(words.next()));
            }
            b'N' if has_room(self.answer.notices.len(), &mut self.notice_bytes, frame) => {
                let notice = self.diagnostic(frame, Cut::Notices).context("the server sent a malformed notice")?;
                self.answer.notices.push(notice);
            }
            b'N' => self.cut(Cut::Notices),
            _ => {}
        }
        Ok(())
    }

    fn content(&mut self, reply: Reply, frame: &Frame) -> Result<()> {
        use Reply::*;
        // An error does not start a new statement: it may be the commit of the last one failing, whose rows stay.
        if self.ended
            && !self.all_rows
            && matches!(reply, RowDescription | CopyOutResponse | DataRow | CommandComplete | EmptyQueryResponse)
        {
            (self.answer.rows, self.answer.tag, self.row_bytes, self.ended) = (None, None, 0, false);
            self.answer.cut.retain(|cut| !matches!(cut, Cut::Rows | Cut::Tag));
        }
        match reply {
            RowDescription | CopyOutResponse if !self.all_rows => self.answer.rows = Some(Vec::new()),
            DataRow | CopyData => {
                let rows = self.answer.rows.get_or_insert_default();
                if frame.cut || !has_room(rows.len(), &mut self.row_bytes, frame) {
                    self.row_bytes = SIZE_LIMIT;
                    self.cut(Cut::Rows);
                } else if reply == DataRow {
                    rows.push(row(&frame.body)?);
                } else {
                    rows.push(vec![Some(decode(frame.body.strip_suffix(b"\n").unwrap_or(&frame.body)))]);
                }
            }
            CommandComplete if frame.cut => self.cut(Cut::Tag),
            CommandComplete => self.answer.tag = Some(decode(frame.body.strip_suffix(b"\0").context("no end")?)),
            ErrorResponse => {
                let error = self.diagnostic(frame, Cut::Errors)?;
                self.fatal |= error.is_fatal();
                if has_room(self.answer.errors.len(), &mut self.error_bytes, frame) {
                    self.answer.errors.push(error);
                } else {
                    self.cut(Cut::Errors);
                }
            }
            ReadyForQuery => {
                self.status = Some(match &frame.body[..] {
                    b"I" => TxStatus::Idle,
                    b"T" => TxStatus::InTrans,
                    b"E" => TxStatus::InError,
                    _ => bail!("no transaction status"),
                });
                self.answer.status = self.status;
            }
            _ => {}
        }
        self.ended |= matches!(reply, CommandComplete | EmptyQueryResponse | PortalSuspended | ErrorResponse);
        Ok(())
    }

    fn diagnostic(&mut self, frame: &Frame, part: Cut) -> Result<Diagnostic> {
        ensure!(frame.cut || frame.body.ends_with(b"\0\0") || frame.body[..] == [0], "no end");
        let mut found = Diagnostic::default();
        let mut last = Field::Sqlstate;
        for (tag, value) in frame.body[..].split(|byte| *byte == 0).map_while(<[u8]>::split_first) {
            let Some(field) = Field::from_tag(*tag) else { continue };
            found.fields.insert(field, decode(value));
            last = field;
        }
        if let Some(position) = found.fields.get_mut(&Field::StatementPosition)
            && let Some(own) = position.parse::<usize>().ok().and_then(|at| at.checked_sub(self.preamble.characters))
        {
            *position = own.to_string();
        }
        if frame.cut {
            found.cut_in = Some(last);
            self.cut(part);
        }
        Ok(found)
    }

    fn cut(&mut self, part: Cut) {
        if !self.answer.cut.contains(&part) {
            self.answer.cut.push(part);
        }
    }
}

fn has_room(count: usize, bytes: &mut usize, frame: &Frame) -> bool {
    let room = count < COUNT_LIMIT && *bytes < SIZE_LIMIT;
    *bytes = bytes.saturating_add(frame.body.len());
    room
}

fn row(mut body: &[u8]) -> Result<Vec<Option<String>>> {
    let mut values = Vec::new();
    for _ in 0..body.try_get_u16()? {
        values.push(match body.try_get_i32()? {
            -1 => None,
            length => Some(decode(body.split_off(..length as usize).context("a value runs past its end")?)),
        });
    }
    ensure!(body.is_empty(), "bytes follow its last value");
    Ok(values)
}
