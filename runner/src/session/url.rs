//! A libpq connection URL. No message from here repeats the URL, which may hold a password.
//!
//! tokio-postgres has a parser, but it lacks half of the `sslmode`s, adds `?host=` to the host instead of replacing it,
//! and quotes what it does not understand.

use super::{
    endpoint::{Address, Endpoint},
    tls::{Policy, Roots, Tls},
};
use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use std::{
    collections::HashMap,
    net::IpAddr,
    path::{Path, PathBuf},
};
use tokio_postgres::config::ChannelBinding;

const HONOURED: &str = "host hostaddr port user password dbname options application_name fallback_application_name \
                        channel_binding sslmode sslrootcert sslcert sslkey sslnegotiation sslsni gssencmode";
/// Without these, a connection is no less safe and goes to the same server.
const IGNORED: &str = "connect_timeout client_encoding keepalives keepalives_idle keepalives_interval keepalives_count \
                       tcp_user_timeout sslcompression target_session_attrs load_balance_hosts krbsrvname gsslib \
                       gssdelegation min_protocol_version max_protocol_version";
const REFUSED: &str = "passfile service replication require_auth requirepeer requiressl sslcertmode sslcrl sslcrldir \
                       sslpassword sslkeylogfile ssl_min_protocol_version ssl_max_protocol_version";

/// It has no `Debug`, so that the password cannot be printed by accident.
#[derive(Clone, PartialEq)]
pub struct Url {
    parameters: Parameters,
    port: u16,
    address: Option<IpAddr>,
    mode: SslMode,
    channel_binding: ChannelBinding,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// Each of libpq's keywords with its value, wherever in the URL it stood.
#[derive(Clone, Default, PartialEq)]
struct Parameters(HashMap<&'static str, String>);

fn decode(text: &str) -> Result<String> {
    let escape = |rest: &str| rest.get(..2).is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
    ensure!(text.split('%').skip(1).all(escape), "in a URL, write % as %25");
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|decoded| !decoded.contains('\0'));
    Ok(decoded.context("the URL has a %00, or escapes that are not UTF-8")?.into())
}

impl Parameters {
    fn read(text: &str) -> Result<Self> {
        let text = text.split_once("://").context("a URL starts with postgres://")?.1;
        let (login, text) = text.split_once('@').filter(|(login, _)| !login.contains('/')).unwrap_or(("", text));
        let (text, query) = text.split_once('?').unwrap_or((text, ""));
        // Either way, part of a password would be taken for the host or the database, and shown.
        let unclear = text.contains('@') || login.split_once('?').is_some_and(|(_, rest)| rest.contains('='));
        ensure!(!unclear, "in the URL's user and password, write @ as %40, / as %2F and ? as %3F");
        let (server, database) = text.split_once('/').unwrap_or((text, ""));
        ensure!(!server.contains(','), "the URL names several hosts; give each as a target of its own");
        let (host, port) = match server.strip_prefix('[') {
            Some(bracketed) => (bracketed.split_once("]:").or_else(|| Some((bracketed.strip_suffix(']')?, ""))))
                .context("an IPv6 address in a URL is written [::1] or [::1]:5432")?,
            None => server.split_once(':').unwrap_or((server, "")),
        };
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let mut all = Self::default();
        for (key, value) in
            [("user", user), ("password", password), ("host", host), ("port", port), ("dbname", database)]
        {
            all.set(key, &decode(value)?)?;
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) =
                pair.split_once('=').context("a URL's parameters are NAME=VALUE; write & in one as %26")?;
            match (decode(key)?.as_str(), decode(value)?.as_str()) {
                ("ssl", "true") => all.set("sslmode", "require")?,
                (key, value) => all.set(key, value)?,
            }
        }
        Ok(all)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let find = |list: &'static str| list.split(' ').find(|known| *known == key);
        ensure!(find(REFUSED).is_none(), "pgcase does not support the URL parameter `{key}`");
        let misplaced = key != "password" && value.to_lowercase().contains("password=");
        ensure!(!misplaced, "a URL's parameters start with ? and are joined by &");
        match find(HONOURED) {
            Some(key) if value.is_empty() => _ = self.0.remove(key),
            Some(key) => _ = self.0.insert(key, value.into()),
            // It is not named, because it may be the part of a password that follows an &.
            None => ensure!(find(IGNORED).is_some(), "the URL has an unknown parameter; pgcase reads {HONOURED}"),
        }
        Ok(())
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let choose = |given| choices.iter().find(|(name, _)| *name == given).map(|(_, choice)| *choice);
        let advice = || format!("{key} is one of {}", Vec::from_iter(choices.iter().map(|(name, _)| *name)).join(", "));
        self.get(key).map(|given| choose(given).with_context(advice)).transpose()
    }
}

impl Url {
    pub fn parse(text: &str) -> Result<Self> {
        use SslMode::*;
        let parameters = Parameters::read(text)?;
        let get = |key| parameters.get(key);
        let host = get("host").or(get("hostaddr")).context("the URL names no host, and pgcase assumes none")?;
        ensure!(!host.contains(','), "the URL names several hosts; give each as a target of its own");
        let port = get("port").map_or(Some(5432), |port| port.parse().ok().filter(|port| *port > 0));
        let port =
            port.context("the URL's port is not a number from 1 to 65535; its form is USER:PASSWORD@HOST:PORT")?;
        let address = get("hostaddr").map(str::parse).transpose().context("hostaddr is one IP address")?;

        let modes = [
            ("disable", Disable),
            ("allow", Allow),
            ("prefer", Prefer),
            ("require", Require),
            ("verify-ca", VerifyCa),
            ("verify-full", VerifyFull),
        ];
        let system = get("sslrootcert") == Some("system");
        let mode = parameters.choice("sslmode", &modes)?.unwrap_or(if system { VerifyFull } else { Prefer });
        ensure!(!system || mode == VerifyFull, "sslrootcert=system needs sslmode=verify-full");
        let direct = parameters.choice("sslnegotiation", &[("postgres", false), ("direct", true)])?;
        ensure!(direct != Some(true) || mode >= Require, "sslnegotiation=direct needs sslmode=require or stronger");
        let gss = parameters.choice("gssencmode", &[("disable", false), ("prefer", false), ("require", true)])?;
        ensure!(gss != Some(true), "pgcase does not speak GSSAPI encryption");
        let bindings = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        let channel_binding = parameters.choice("channel_binding", &bindings)?.unwrap_or(ChannelBinding::Prefer);
        Ok(Self { parameters, port, address, mode, channel_binding })
    }

    fn owned(&self, key: &str) -> Option<String> {
        self.parameters.get(key).map(str::to_owned)
    }

    /// A name or an address, or the folder of a Unix socket.
    pub fn host(&self) -> String {
        self.owned("host").or_else(|| self.owned("hostaddr")).unwrap_or_default()
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn password(&self) -> Option<String> {
        self.owned("password")
    }

    fn policy(&self) -> Result<Policy> {
        let file = |key: &str, default: &str| {
            let default =
                || dirs::home_dir().map(|home| home.join(".postgresql").join(default)).filter(|path| path.exists());
            self.parameters.get(key).map(PathBuf::from).or_else(default)
        };
        let roots = match (file("sslrootcert", "root.crt"), self.mode) {
            (Some(path), _) if path.as_os_str() == "system" => Roots::System,
            (Some(path), _) => Roots::File(path),
            (None, SslMode::VerifyFull) => Roots::System,
            (None, SslMode::VerifyCa) => bail!("sslmode=verify-ca needs sslrootcert=FILE"),
            (None, _) => Roots::Any,
        };
        let identity = match (file("sslcert", "postgresql.crt"), file("sslkey", "postgresql.key")) {
            (Some(_), None) => bail!("sslcert needs sslkey=FILE"),
            (certificate, key) => certificate.zip(key),
        };
        Ok(Policy {
            roots,
            check_name: self.mode == SslMode::VerifyFull,
            identity,
            direct: self.parameters.get("sslnegotiation") == Some("direct"),
            send_name: self.parameters.get("sslsni") != Some("0"),
        })
    }

    /// The ways to connect that the URL allows, in the order that libpq tries them.
    pub async fn endpoints(&self) -> Result<Vec<Endpoint>> {
        let (host, port) = (self.host(), self.port);
        let addresses = match self.address {
            Some(ip) => vec![Address::Tcp((ip, port).into())],
            None if host.starts_with('/') => vec![Address::Unix(Path::new(&host).join(format!(".s.PGSQL.{port}")))],
            None => {
                let found = tokio::net::lookup_host((host.as_str(), port)).await;
                found.with_context(|| format!("cannot find the host {host}"))?.map(Address::Tcp).collect()
            }
        };
        // For each attempt in turn, whether it uses TLS.
        let attempts: &[bool] = match (&addresses[..], self.mode) {
            ([Address::Unix(_)], _) | (_, SslMode::Disable) => &[false],
            (_, SslMode::Allow) => &[false, true],
            (_, SslMode::Prefer) => &[true, false],
            _ => &[true],
        };
        let tls = attempts.contains(&true).then(|| Tls::new(&host, &self.policy()?)).transpose()?;
        let user = match self.owned("user") {
            Some(user) => user,
            None => nix::unistd::User::from_uid(nix::unistd::geteuid())?.context("the URL names no user")?.name,
        };
        let endpoint = |address: &Address, encrypted: bool| Endpoint {
            address: address.clone(),
            tls: tls.clone().filter(|_| encrypted),
            user: user.clone(),
            password: self.password(),
            database: self.owned("dbname").unwrap_or_else(|| user.clone()),
            options: self.owned("options").unwrap_or_default(),
            application_name: self.owned("application_name").or_else(|| self.owned("fallback_application_name")),
            names_transactions: false,
            channel_binding: self.channel_binding,
        };
        Ok(addresses.iter().flat_map(|address| attempts.iter().map(|tls| endpoint(address, *tls))).collect())
    }
}
