//! What a session sends, and which replies the protocol owes it for that.

use anyhow::{Result, anyhow, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use case_dsl::{
    value::{Data, Param, Scalar, unhex},
    wire::{Bind, Execute, Message, Named, Parse, Reply},
};
use postgres_protocol::{IsNull, message::frontend};
use std::{collections::VecDeque, fmt};

/// About how much COPY data goes into one message.
const COPY_CHUNK: usize = 64 << 10;

pub struct Request {
    pub messages: Vec<Message>,
    /// What to send if the server asks for COPY data. `None` leaves that to later messages.
    copy_in: Option<Vec<Message>>,
    pub(super) preamble: Preamble,
    /// Whether the answer has the rows of every statement, and not only of the last.
    pub(super) all_rows: bool,
}

/// The part of a request that the runner put before the case's own text, and that the answer leaves out.
#[derive(Clone, Copy, Default)]
pub struct Preamble {
    pub replies: usize,
    pub characters: usize,
}

fn no_data() -> Message {
    Message::CopyFail("the step has no copy_in".into())
}

fn prepared(sql: String, params: Vec<Param>) -> [Message; 2] {
    [Message::Parse(Parse { sql, ..Parse::default() }), Message::Bind(Bind { params, ..Bind::default() })]
}

impl Request {
    pub fn wire(messages: Vec<Message>) -> Self {
        Self { messages, copy_in: None, preamble: Preamble::default(), all_rows: false }
    }

    pub fn simple(sql: String) -> Self {
        Self { copy_in: Some(vec![no_data()]), ..Self::wire(vec![Message::Query(sql)]) }
    }

    pub fn copy(sql: String, data: Data) -> Self {
        Self { copy_in: Some(vec![Message::CopyData(data), Message::CopyDone]), ..Self::simple(sql) }
    }

    pub fn extended(sql: String, params: Vec<Param>) -> Self {
        let rest =
            [Message::Describe(Named::Portal(String::new())), Message::Execute(Execute::default()), Message::Sync];
        let messages = prepared(sql, params).into_iter().chain(rest).collect();
        // A server that waits for COPY data ignores the first Sync.
        Self { copy_in: Some(vec![no_data(), Message::Sync]), ..Self::wire(messages) }
    }

    pub fn with_all_rows(self) -> Self {
        Self { all_rows: true, ..self }
    }

    /// Sets the search path for the transaction that this request starts, and no longer.
    pub fn with_local_search_path(self, schema: &str) -> Self {
        self.with_local("search_path", schema)
    }

    /// `value` is a plain word.
    pub(super) fn with_local(mut self, name: &str, value: &str) -> Self {
        if let [Message::Query(sql)] = &mut self.messages[..] {
            let prefix = format!("SET LOCAL {name} = {value}; ");
            sql.insert_str(0, &prefix);
            self.preamble.replies += 1;
            self.preamble.characters += prefix.len();
        } else {
            let set = prepared(format!("SELECT set_config('{name}', '{value}', true)"), Vec::new());
            self.messages.splice(..0, set.into_iter().chain([Message::Execute(Execute::default())]));
            self.preamble.replies += 4;
        }
        self
    }
}

/// A simple query as its text, and anything else as a manifest would write it.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.messages[..] {
            [Message::Query(sql)] => f.write_str(sql),
            messages => write!(f, "{}", serde_json::json!(messages)),
        }
    }
}

/// A message that has been sent and not yet answered in full.
#[derive(Clone, Copy, PartialEq)]
enum Owed {
    /// Holds whether a statement of it has ended.
    Query(bool),
    Sync,
    Extended(&'static [Reply]),
}

#[derive(Default)]
pub struct Exchange {
    /// Bytes to write, each with how often.
    outgoing: VecDeque<(Bytes, u64)>,
    writing: Bytes,
    owed: VecDeque<Owed>,
    copy_in: Option<Vec<Message>>,
    /// The CopyDone and CopyFail messages that were sent ahead of the server's asking.
    copy_ends: usize,
    /// The server waits for COPY data that no step has sent yet.
    copying: bool,
    /// After an error in the extended protocol, the server ignores everything up to a Sync.
    skipping: bool,
    /// Extended messages have been sent since the last Sync.
    unsynced: bool,
    /// Raw bytes have been sent, so the server may be in the middle of a message.
    raw: bool,
    fatal: bool,
}

impl Exchange {
    pub fn login() -> Self {
        Self { owed: [Owed::Sync].into(), ..Self::default() }
    }

    pub fn is_done(&self) -> bool {
        (self.owed.is_empty() || self.copying) && self.writing.is_empty() && self.outgoing.is_empty() && !self.fatal
    }

    pub fn is_ready(&self) -> bool {
        self.is_done() && self.can_fence() && !self.unsynced
    }

    pub fn can_fence(&self) -> bool {
        !self.copying && !self.skipping && !self.raw
    }

    pub fn unsent(&mut self) -> Option<&mut Bytes> {
        while self.writing.is_empty() {
            let (bytes, times) = self.outgoing.pop_front()?;
            if times > 1 {
                self.outgoing.push_front((bytes.clone(), times - 1));
            }
            self.writing = bytes;
        }
        Some(&mut self.writing)
    }

    pub fn stop_writing(&mut self) {
        self.outgoing.clear();
        self.writing.clear();
        // The step is not over until the end of the stream has been read.
        self.fatal = true;
    }

    pub fn terminate(&mut self) {
        let mut buffer = BytesMut::new();
        frontend::terminate(&mut buffer);
        self.outgoing.push_back((buffer.freeze(), 1));
    }

    pub fn queue(&mut self, request: Request) -> Result<()> {
        (self.copy_in, self.copy_ends) = (request.copy_in, 0);
        self.push(&request.messages)
    }

    fn push(&mut self, messages: &[Message]) -> Result<()> {
        let mut buffer = BytesMut::new();
        for message in messages {
            if let Message::CopyData(data) = message {
                self.outgoing.push_back((buffer.split().freeze(), 1));
                self.copy_data(data)?;
            }
            encode(message, &mut buffer)?;
            self.expect(message);
        }
        self.outgoing.push_back((buffer.freeze(), 1));
        self.outgoing.retain(|(bytes, times)| !bytes.is_empty() && *times > 0);
        Ok(())
    }

    fn copy_data(&mut self, data: &Data) -> Result<()> {
        for (bytes, times) in data.runs().into_iter().filter(|(bytes, _)| !bytes.is_empty()) {
            let each = (COPY_CHUNK / bytes.len()).max(1) as u64;
            for (repeat, count) in [(each, times / each), (times % each, 1)].into_iter().filter(|(a, b)| a * b > 0) {
                let mut message = BytesMut::new();
                frontend::CopyData::new(&bytes.repeat(repeat as usize)[..])?.write(&mut message);
                self.outgoing.push_back((message.freeze(), count));
            }
        }
        Ok(())
    }

    fn expect(&mut self, message: &Message) {
        use Reply::*;
        let owed = match message {
            Message::Sync if self.copying => return,
            Message::Sync => Owed::Sync,
            Message::Query(_) => Owed::Query(false),
            Message::Parse(_) => Owed::Extended(&[ParseComplete]),
            Message::Bind(_) => Owed::Extended(&[BindComplete]),
            Message::Close(_) => Owed::Extended(&[CloseComplete]),
            Message::Describe(_) => Owed::Extended(&[RowDescription, NoData]),
            Message::Execute(_) => Owed::Extended(&[CommandComplete, EmptyQueryResponse, PortalSuspended]),
            Message::CopyDone | Message::CopyFail(_) => {
                self.copy_ends += usize::from(!std::mem::take(&mut self.copying));
                return;
            }
            Message::Raw(hex) => {
                match kinds(&unhex(hex)).filter(|_| !self.raw) {
                    Some(messages) => messages.iter().for_each(|message| self.expect(message)),
                    None => (self.raw, self.copying) = (true, false),
                }
                return;
            }
            Message::Flush | Message::CopyData(_) => return,
        };
        // In the middle of a COPY, the server takes it for a fault of that COPY, and gives it no answer of its own.
        if std::mem::take(&mut self.copying) {
            return;
        }
        self.skipping &= owed != Owed::Sync;
        self.unsynced = self.skipping || matches!(owed, Owed::Extended(_));
        if !self.skipping {
            self.owed.push_back(owed);
        }
    }

    pub fn advance(&mut self, reply: Reply, fatal: bool) -> Result<()> {
        self.fatal |= fatal;
        match (reply, self.owed.front().copied()) {
            (Reply::CopyInResponse, front) => match self.copy_in.clone() {
                None if self.copy_ends > 0 => self.copy_ends -= 1,
                data => {
                    if front != Some(Owed::Query(false)) && front != Some(Owed::Query(true)) {
                        self.owed.retain(|owed| *owed != Owed::Sync);
                    }
                    self.copying = true;
                    self.push(&data.unwrap_or_default())?;
                }
            },
            (Reply::ReadyForQuery, Some(Owed::Query(ended))) => {
                ensure!(ended || self.raw, "the server sent ReadyForQuery without answering the query");
                self.owed.pop_front();
            }
            (Reply::ReadyForQuery, Some(Owed::Sync)) => _ = self.owed.pop_front(),
            (Reply::ReadyForQuery, Some(Owed::Extended(wanted))) => {
                ensure!(self.raw, "the server sent ReadyForQuery where {:?} was due", wanted[0]);
            }
            (Reply::CommandComplete | Reply::EmptyQueryResponse | Reply::ErrorResponse, Some(Owed::Query(_))) => {
                self.owed[0] = Owed::Query(true);
                self.copying = false;
            }
            (Reply::ErrorResponse, Some(Owed::Extended(_))) => {
                let sync = self.owed.iter().position(|owed| *owed == Owed::Sync);
                self.owed.drain(..sync.unwrap_or(self.owed.len()));
                (self.skipping, self.copying) = (sync.is_none(), false);
            }
            (_, Some(Owed::Extended(wanted))) if wanted.contains(&reply) => _ = self.owed.pop_front(),
            _ => {}
        }
        self.raw &= reply != Reply::ReadyForQuery || !self.owed.is_empty();
        Ok(())
    }
}

/// The kinds of message that raw bytes are, if they are whole ones of known types. Whatever their bodies hold, the
/// protocol then says how they are answered, so that a surplus reply can be found.
fn kinds(mut bytes: &[u8]) -> Option<Vec<Message>> {
    let mut messages = Vec::new();
    while let Ok(tag) = bytes.try_get_u8() {
        let size = bytes.try_get_u32().ok()?.checked_sub(4)? as usize;
        bytes = bytes.get(size..)?;
        messages.push(match (tag, size) {
            (b'Q', _) => Message::Query(String::new()),
            (b'P', _) => Message::Parse(Parse::default()),
            (b'B', _) => Message::Bind(Bind::default()),
            (b'D', _) => Message::Describe(Named::Portal(String::new())),
            (b'E', _) => Message::Execute(Execute::default()),
            (b'C', _) => Message::Close(Named::Portal(String::new())),
            (b'S', 0) => Message::Sync,
            (b'H', 0) | (b'd', _) => Message::Flush,
            (b'c' | b'f', _) => Message::CopyDone,
            _ => return None,
        });
    }
    Some(messages)
}

fn encode(message: &Message, buffer: &mut BytesMut) -> Result<()> {
    fn target(named: &Named) -> (u8, &str) {
        match named {
            Named::Statement(name) => (b'S', name),
            Named::Portal(name) => (b'P', name),
        }
    }
    match message {
        Message::Query(sql) => frontend::query(sql, buffer)?,
        Message::Parse(parse) => frontend::parse(&parse.name, &parse.sql, parse.types.iter().copied(), buffer)?,
        Message::Bind(bind) => {
            let formats = bind.params.iter().map(|param| i16::from(matches!(param, Param::Binary { .. })));
            let value = |param: &Param, buffer: &mut BytesMut| {
                match param {
                    Param::Text(Scalar(None)) => return Ok(IsNull::Yes),
                    Param::Text(Scalar(Some(text))) => buffer.put(text.as_bytes()),
                    Param::Binary { hex } => buffer.put(&unhex(hex)[..]),
                }
                Ok(IsNull::No)
            };
            frontend::bind(&bind.portal, &bind.statement, formats, &bind.params, value, [], buffer)
                .map_err(|_| anyhow!("a Bind message cannot hold {} parameters", bind.params.len()))?;
        }
        Message::Describe(named) => frontend::describe(target(named).0, target(named).1, buffer)?,
        Message::Close(named) => frontend::close(target(named).0, target(named).1, buffer)?,
        Message::Execute(execute) => frontend::execute(&execute.portal, execute.max_rows.into(), buffer)?,
        Message::Sync => frontend::sync(buffer),
        Message::Flush => frontend::flush(buffer),
        Message::CopyDone => frontend::copy_done(buffer),
        Message::CopyFail(reason) => frontend::copy_fail(reason, buffer)?,
        Message::Raw(hex) => buffer.put(&unhex(hex)[..]),
        // It is queued apart, so that repeated data takes no memory.
        Message::CopyData(_) => {}
    }
    Ok(())
}
