//! Startup and authentication by tokio-postgres, through a tap that keeps every byte the server sends.

use super::{
    Violation,
    endpoint::{Endpoint, Stream},
    frames::MESSAGE_LIMIT,
};
use anyhow::Result;
use bytes::BytesMut;
use std::{
    cell::Cell,
    convert::Infallible,
    error::Error,
    future::{Ready, ready},
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::{
    Config,
    config::{SslMode, SslNegotiation},
    tls::{ChannelBinding, TlsConnect, TlsStream},
};

/// The bytes that the server sent, and whether the login succeeded.
pub async fn log_in(
    stream: &mut Stream,
    binding: Option<ChannelBinding>,
    endpoint: &Endpoint,
) -> (BytesMut, Result<()>) {
    let mut config = Config::new();
    // Any TLS is already in place. This pair makes the driver ask `Established` for it, and send no SSLRequest.
    config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
    config.user(&endpoint.user).dbname(&endpoint.database).channel_binding(endpoint.channel_binding);
    if let Some(password) = &endpoint.password {
        config.password(password);
    }
    if !endpoint.options.is_empty() {
        config.options(endpoint.options.trim_start());
    }
    if let Some(name) = endpoint.application_name.as_ref().filter(|_| !endpoint.names_transactions) {
        config.application_name(name);
    }
    let mut received = BytesMut::new();
    let outcome = config
        .connect_raw(Tap { stream, received: &mut received, binding: binding.into() }, Established)
        .await
        .map(drop);
    (received, outcome.map_err(explain))
}

/// Tells a server that breaks off or talks nonsense from a login that cannot succeed with these settings.
fn explain(error: tokio_postgres::Error) -> anyhow::Error {
    let broken = match error.source().map(|cause| cause.downcast_ref::<io::Error>()) {
        None => true,
        // With TLS 1.3, the refusal of a client's certificate comes after the handshake.
        Some(Some(cause)) => !cause.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()),
        Some(None) => false,
    };
    let error = anyhow::Error::new(error).context("cannot log in");
    if broken { Violation::of(error) } else { error }
}

struct Tap<'a> {
    stream: &'a mut Stream,
    received: &'a mut BytesMut,
    /// The driver asks for it once.
    binding: Cell<Option<ChannelBinding>>,
}

struct Established;

impl<'a> TlsConnect<Tap<'a>> for Established {
    type Stream = Tap<'a>;
    type Error = Infallible;
    type Future = Ready<Result<Tap<'a>, Infallible>>;

    fn connect(self, tap: Tap<'a>) -> Self::Future {
        ready(Ok(tap))
    }
}

impl TlsStream for Tap<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        self.binding.take().unwrap_or_else(ChannelBinding::none)
    }
}

impl AsyncRead for Tap<'_> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if self.received.len() > MESSAGE_LIMIT {
            return Poll::Ready(Err(io::Error::other("the server sent more than a login can take")));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut *self.stream).poll_read(context, buffer))?;
        self.received.extend_from_slice(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tap<'_> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
