//! Where a session connects to, and as whom.

use super::tls::Tls;
use crate::wait::PATIENCE;
use anyhow::{Context, Result};
use std::{fmt, io, net::SocketAddr, path::PathBuf};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream},
};

pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Transport for T {}

pub type Stream = Box<dyn Transport>;

/// A connection that is ready for the startup message.
pub struct Dialled {
    pub stream: Stream,
    /// Its local port.
    pub port: u16,
    /// What SCRAM binds a login to, on TLS.
    pub binding: Option<tokio_postgres::tls::ChannelBinding>,
}

#[derive(Clone, Debug)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

/// It has no `Debug`, so that the password cannot be printed by accident.
#[derive(Clone)]
pub struct Endpoint {
    pub address: Address,
    pub tls: Option<Tls>,
    pub user: String,
    pub password: Option<String>,
    pub database: String,
    pub options: String,
    pub application_name: Option<String>,
    /// Gives `application_name` to each confined transaction, and not at login. PgBouncer in transaction mode leaves a
    /// login's name on the backend, for the next client that has none.
    pub names_transactions: bool,
    pub channel_binding: tokio_postgres::config::ChannelBinding,
}

impl Endpoint {
    pub fn loopback(port: u16, user: &str, password: &str) -> Self {
        Self {
            address: Address::Tcp(([127, 0, 0, 1], port).into()),
            tls: None,
            user: user.into(),
            password: Some(password.into()),
            database: "postgres".into(),
            options: String::new(),
            application_name: None,
            names_transactions: false,
            channel_binding: tokio_postgres::config::ChannelBinding::Disable,
        }
    }

    /// Adds a setting to the startup options. `value` holds no spaces.
    pub fn with_setting(mut self, name: &str, value: &str) -> Self {
        self.options += &format!(" -c {name}={value}");
        self
    }

    pub(super) async fn dial(&self) -> Result<Dialled> {
        let context = || format!("cannot connect to {}", self.address);
        let stream = match &self.address {
            Address::Tcp(address) => {
                // Well within a login's limit, so that a host that is not there is told from a server that hangs.
                let connected = tokio::time::timeout(PATIENCE / 2, TcpStream::connect(address)).await;
                connected.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).with_context(context)?
            }
            Address::Unix(path) => {
                let stream = Box::new(UnixStream::connect(path).await.with_context(context)?);
                return Ok(Dialled { stream, port: 0, binding: None });
            }
        };
        stream.set_nodelay(true)?;
        let port = stream.local_addr()?.port();
        Ok(match &self.tls {
            Some(tls) => {
                tls.handshake(stream).await.map(|(stream, binding)| Dialled { stream, port, binding: Some(binding) })?
            }
            None => Dialled { stream: Box::new(stream), port, binding: None },
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(address) => write!(f, "{address}"),
            Self::Unix(path) => write!(f, "{}", path.display()),
        }
    }
}
