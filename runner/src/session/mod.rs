//! One connection to a server. tokio-postgres logs in; from there on, the ordered messages are the one source of truth.
//!
//! Its query API is not used, because it hides what a case checks: an error on an idle session, the transaction
//! status, the command tag, and rows that an error follows.

mod certificate;
mod endpoint;
mod frames;
mod login;
mod recorder;
mod request;
#[cfg(test)]
mod tests;
pub mod tls;
pub mod url;

pub use endpoint::Endpoint;
pub use request::Request;

use crate::wait::{PATIENCE, within};
use anyhow::{Result, anyhow, bail};
use bytes::{Buf, BytesMut};
use case_dsl::{
    evidence::Answer,
    expect::TxStatus,
    wire::{Message, Named, Reply},
};
use endpoint::{Dialled, Stream};
use frames::Frames;
use postgres_protocol::message::frontend;
use recorder::Recorder;
use request::Exchange;
use std::{
    fmt,
    future::poll_fn,
    pin::{Pin, pin},
    task::Poll,
};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub type Rows = Vec<Vec<Option<String>>>;

/// What BackendKeyData gave. Behind a pooler, `pid` is made up.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub pid: i32,
    secret: i32,
}

/// The server broke the protocol, so that what it said before may have been the answer to something else.
#[derive(Debug)]
pub struct Violation(String);

impl Violation {
    fn of(error: anyhow::Error) -> anyhow::Error {
        Self(format!("{error:#}")).into()
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Violation {}

pub struct Session {
    /// `None` once either side has closed it.
    stream: Option<Stream>,
    frames: Frames,
    exchange: Exchange,
    recorder: Recorder,
    unflushed: bool,
    /// See [`Endpoint::names_transactions`].
    transaction_name: Option<String>,
    /// The client's port, which identifies the session in the server's log. 0 on a Unix socket.
    pub port: u16,
}

/// A message that is answered and changes nothing.
fn close_nothing() -> Message {
    Message::Close(Named::Statement("pgcase_fence".into()))
}

/// An error is no such reply: a server may say at any time why it ends a session.
fn nothing_unasked<'a>(replies: impl IntoIterator<Item = &'a Reply>) -> Result<()> {
    match replies.into_iter().find(|reply| **reply != Reply::ErrorResponse) {
        Some(reply) => bail!(Violation(format!("the server sent {reply:?}, which nothing had asked for"))),
        None => Ok(()),
    }
}

/// The outcome of a request of the runner's own.
fn rows(answer: Answer) -> Result<Rows> {
    match answer.errors.first() {
        Some(error) => bail!("{error}"),
        None if answer.closed => bail!("the server closed the connection"),
        None => Ok(answer.rows.unwrap_or_default()),
    }
}

impl Session {
    /// Logs in. A refusal is not an `Err`: it is a closed session whose answer holds the server's error.
    pub async fn open(endpoint: &Endpoint) -> Result<Self> {
        let Dialled { mut stream, port, binding } = endpoint.dial().await?;
        let (received, outcome) = login::log_in(&mut stream, binding, endpoint).await;
        let mut session = Self {
            stream: Some(stream),
            frames: Frames::new(received),
            exchange: Exchange::login(),
            recorder: Recorder::default(),
            unflushed: false,
            transaction_name: endpoint.application_name.clone().filter(|_| endpoint.names_transactions),
            port,
        };
        let read = session.drain(&|session| session.exchange.is_done());
        match outcome {
            Err(_) if !session.recorder.answer.errors.is_empty() => session.until_closed().await?,
            Err(error) => return Err(error),
            Ok(()) => _ = read.map_err(Violation::of)?,
        }
        Ok(session)
    }

    /// Logs in for the runner's own work, where a refusal is an error.
    pub async fn connect(endpoint: &Endpoint) -> Result<Self> {
        let mut session = within(PATIENCE, "logging in", Self::open(endpoint)).await?;
        match session.take().errors.first() {
            Some(error) => bail!("the login was refused: {error}"),
            None => Ok(session),
        }
    }

    pub fn key(&self) -> Option<Key> {
        self.recorder.key
    }

    /// A value that the server reported by ParameterStatus.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.recorder.parameters.get(name).map(String::as_str)
    }

    /// What the last ReadyForQuery said.
    pub fn status(&self) -> Option<TxStatus> {
        self.recorder.status
    }

    pub fn is_closed(&self) -> bool {
        self.stream.is_none()
    }

    /// Whether it is open, and the server has answered all that was sent and waits for more.
    pub fn is_ready(&self) -> bool {
        !self.is_closed() && self.exchange.is_ready()
    }

    /// Queues a request. Nothing is written until the session is waited for.
    pub fn send(&mut self, mut request: Request) -> Result<()> {
        if let Some(name) = self.transaction_name.as_ref().filter(|_| request.preamble.replies > 0) {
            request = request.with_local("application_name", name);
        }
        self.recorder.expect(&request);
        self.exchange.queue(request)
    }

    /// Waits until all that was sent is answered, or the server has closed the session. It may be dropped and
    /// called again.
    pub async fn finish(&mut self) -> Result<()> {
        self.pump(|session| session.exchange.is_done()).await
    }

    /// Waits for this many replies, for bytes whose answer the protocol does not foretell.
    pub async fn until_replies(&mut self, count: usize) -> Result<()> {
        self.pump(|session| session.recorder.answer.replies.len() >= count && session.exchange.is_done()).await
    }

    pub async fn until_closed(&mut self) -> Result<()> {
        self.pump(|_| false).await
    }

    /// Makes sure that nothing more is on its way, by a round trip that changes nothing. Afterwards the answer holds
    /// any surplus reply, and a session that is not closed was alive.
    pub async fn fence(&mut self) -> Result<()> {
        if self.is_closed() || !self.exchange.can_fence() {
            return Ok(());
        }
        let last = if self.exchange.is_ready() { Message::Sync } else { Message::Flush };
        let own = if last == Message::Sync { 2 } else { 1 };
        let (before, status) = (self.recorder.answer.replies.len(), self.recorder.answer.status);
        self.send(Request::wire(vec![close_nothing(), last]))?;
        self.finish().await?;
        let answer = &mut self.recorder.answer;
        if let Some(at) = answer.replies[before..].iter().rposition(|reply| *reply == Reply::CloseComplete) {
            answer.replies.drain(before + at..(before + at + own).min(answer.replies.len()));
            answer.status = status;
        }
        Ok(())
    }

    /// All that has come since the last call.
    pub fn take(&mut self) -> Answer {
        Answer { closed: self.is_closed(), ..self.recorder.take() }
    }

    /// Puts back an answer that was taken to make way for a request of the runner's own.
    pub fn restore(&mut self, answer: Answer) {
        self.recorder.answer = answer;
    }

    /// Runs a request of the runner's own, where an error from the server is an `Err`.
    pub async fn run(&mut self, request: Request) -> Result<Rows> {
        self.send(request)?;
        within(PATIENCE, "the answer", self.finish()).await?;
        rows(self.take())
    }

    /// As [`run`](Self::run), for the oldest of several queries. No earlier answer may be left to take.
    pub async fn next_rows(&mut self) -> Result<Rows> {
        let answered = |session: &Self| session.exchange.is_done() || session.recorder.answer.status.is_some();
        within(PATIENCE, "the answer", self.pump(answered)).await?;
        rows(self.take())
    }

    pub async fn query(&mut self, sql: impl Into<String>) -> Result<Rows> {
        self.run(Request::simple(sql.into())).await
    }

    /// The first value of the first row.
    pub async fn value(&mut self, sql: impl Into<String>) -> Result<Option<String>> {
        Ok(self.query(sql).await?.into_iter().flatten().next().flatten())
    }

    /// Resets the session. A reply beyond the answer to that is a [`Violation`].
    pub async fn discard(&mut self) -> Result<()> {
        // If an earlier statement was answered twice, its double comes first, and the real answer where Close's is due.
        self.send(Request::wire(vec![Message::Query("DISCARD ALL".into()), close_nothing(), Message::Sync]))?;
        within(PATIENCE, "the answer", self.finish()).await?;
        let answer = self.take();
        let mut later =
            Vec::from_iter(answer.replies.iter().skip_while(|reply| **reply != Reply::ReadyForQuery).skip(1));
        for owed in [Reply::CloseComplete, Reply::ReadyForQuery] {
            if let Some(at) = later.iter().position(|reply| **reply == owed) {
                later.remove(at);
            }
        }
        nothing_unasked(later)?;
        rows(answer).map(drop)
    }

    /// Drops the connection, as a client that dies would.
    pub fn disconnect(&mut self) {
        self.stream = None;
    }

    /// Says goodbye and waits for the server to hang up. PostgreSQL does so only as the backend exits, so by then
    /// its locks and temporary tables are gone. A reply that comes meanwhile, when none was owed, is a [`Violation`].
    pub async fn close(&mut self) -> Result<()> {
        let owed_nothing = self.is_ready();
        self.take();
        self.exchange.terminate();
        within(PATIENCE, "closing a session", self.until_closed()).await?;
        if owed_nothing { nothing_unasked(&self.take().replies) } else { Ok(()) }
    }

    /// Sends a cancel request, and waits for the server to hang up, which it does once it has passed it on.
    pub async fn cancel(&self, endpoint: &Endpoint) -> Result<()> {
        let Some(key) = self.key() else { bail!("the server gave the session no key to cancel it with") };
        let mut message = BytesMut::new();
        frontend::cancel_request(key.pid, key.secret, &mut message);
        let mut stream = endpoint.dial().await?.stream;
        stream.write_all(&message).await?;
        stream.flush().await?;
        let _hung_up = stream.read(&mut [0]).await;
        Ok(())
    }

    /// Handles the messages that have arrived, up to the point where `done` holds.
    fn drain(&mut self, done: &impl Fn(&Self) -> bool) -> Result<bool> {
        while !done(self) {
            let Some(frame) = self.frames.next()? else { return Ok(false) };
            if let Some(reply) = self.recorder.record(&frame)? {
                self.exchange.advance(reply, self.recorder.fatal)?;
            }
        }
        Ok(true)
    }

    /// Writes and reads at once, since a server may answer, or fail, while there is still much to send.
    async fn pump(&mut self, done: impl Fn(&Self) -> bool) -> Result<()> {
        let done = |session: &Self| done(session) && !session.unflushed;
        let outcome = poll_fn(|context| {
            loop {
                if self.is_closed() || self.drain(&done)? {
                    return Poll::Ready(Ok(()));
                }
                let Some(stream) = &mut self.stream else { continue };
                let written = match self.exchange.unsent() {
                    Some(bytes) => Pin::new(&mut *stream).poll_write(context, bytes).map_ok(|count| {
                        bytes.advance(count);
                        self.unflushed = true;
                    }),
                    None if self.unflushed => {
                        Pin::new(&mut *stream).poll_flush(context).map_ok(|()| self.unflushed = false)
                    }
                    None => Poll::Pending,
                };
                // The reason for a failed write is often waiting to be read.
                if let Poll::Ready(Err(_)) = written {
                    self.exchange.stop_writing();
                    self.unflushed = false;
                }
                if written.is_ready() {
                    continue;
                }
                match pin!(stream.read_buf(self.frames.space())).poll(context) {
                    Poll::Ready(Ok(0) | Err(_)) if self.frames.is_partial() => {
                        return Poll::Ready(Err(anyhow!(
                            "the server closed the connection in the middle of a message"
                        )));
                    }
                    Poll::Ready(Ok(0) | Err(_)) => self.stream = None,
                    Poll::Ready(Ok(_)) => {}
                    Poll::Pending => return Poll::Pending,
                }
            }
        })
        .await;
        if outcome.is_err() {
            self.disconnect();
        }
        outcome.map_err(Violation::of)
    }
}
