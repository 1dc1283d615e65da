//! A libpq connection URL. No message from here repeats the URL, which may hold a password.

use super::{
    endpoint::{Address, Endpoint},
    tls::{Policy, Roots, Tls},
};
use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use std::{collections::HashMap, path::PathBuf};
use tokio_postgres::{
    Config,
    config::{Host, SslNegotiation},
};

/// The parameters that tokio-postgres does not know, or not in full.
const OWN: [&str; 6] = ["sslmode", "sslrootcert", "sslcert", "sslkey", "ssl", "gssencmode"];

/// It has no `Debug`, so that the password cannot be printed by accident.
#[derive(Clone, PartialEq)]
pub struct Url {
    config: Config,
    /// For each attempt in turn, whether it uses TLS.
    attempts: &'static [bool],
    check_chain: bool,
    check_name: bool,
    own: HashMap<String, String>,
}

impl Url {
    pub fn parse(text: &str) -> Result<Self> {
        let start = text.find("://").map_or(0, |at| at + 3);
        let authority = &text[start..text[start..].find('/').map_or(text.len(), |at| start + at)];
        let after_user = start + authority.find('@').map_or(0, |at| at + 1);
        let (base, query) = text.split_at(text[after_user..].find('?').map_or(text.len(), |at| after_user + at));
        ensure!(!base[after_user..].contains('@'), "in the URL's user and password, write @ as %40 and / as %2F");
        let (mut own, mut rest) = (HashMap::new(), Vec::new());
        for pair in query.trim_start_matches('?').split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some((key, value)) if OWN.contains(&key) => {
                    own.insert(key.to_owned(), percent_decode_str(value).decode_utf8()?.into_owned());
                }
                // The driver would take an @ in the query for the end of a user name.
                _ => rest.push(pair.replace('@', "%40")),
            }
        }
        let config: Config = format!("{base}?{}", rest.join("&")).parse().context("cannot read the URL")?;
        let hosts = config.get_hosts();
        ensure!(hosts.len() <= 1, "the URL names several hosts; give each as a target of its own");
        ensure!(
            hosts.iter().any(|host| *host != Host::Tcp(String::new())),
            "the URL names no host, and pgcase assumes none"
        );

        let get = |key| own.get(key).map(String::as_str);
        ensure!(get("gssencmode") != Some("require"), "pgcase does not speak GSSAPI encryption");
        let system = get("sslrootcert") == Some("system");
        let implied = if system {
            "verify-full"
        } else if get("ssl") == Some("true") {
            "require"
        } else {
            "prefer"
        };
        let mode = get("sslmode").unwrap_or(implied);
        let attempts: &[bool] = match mode {
            "disable" => &[false],
            "allow" => &[false, true],
            "prefer" => &[true, false],
            "require" | "verify-ca" | "verify-full" => &[true],
            _ => bail!("sslmode is disable, allow, prefer, require, verify-ca or verify-full"),
        };
        ensure!(!system || mode == "verify-full", "sslrootcert=system needs sslmode=verify-full");
        let direct = config.get_ssl_negotiation() == SslNegotiation::Direct;
        ensure!(!direct || attempts == [true], "sslnegotiation=direct needs sslmode=require or stronger");
        Ok(Self { config, attempts, check_chain: mode.starts_with("verify"), check_name: mode == "verify-full", own })
    }

    /// A name or an address, or the folder of a Unix socket.
    pub fn host(&self) -> String {
        match &self.config.get_hosts()[0] {
            Host::Tcp(name) => name.clone(),
            Host::Unix(folder) => folder.display().to_string(),
        }
    }

    pub fn port(&self) -> u16 {
        self.config.get_ports().last().copied().unwrap_or(5432)
    }

    pub fn password(&self) -> Option<String> {
        self.config
            .get_password()
            .map(|bytes| String::from_utf8_lossy(bytes).into())
            .filter(|text: &String| !text.is_empty())
    }

    fn policy(&self) -> Result<Policy> {
        let file = |key: &str, default: &str| {
            let default =
                || dirs::home_dir().map(|home| home.join(".postgresql").join(default)).filter(|path| path.exists());
            self.own.get(key).map(PathBuf::from).or_else(default)
        };
        let roots = match file("sslrootcert", "root.crt") {
            Some(path) if path.as_os_str() == "system" => Roots::System,
            Some(path) => Roots::File(path),
            None if self.check_name => Roots::System,
            None if self.check_chain => bail!("sslmode=verify-ca needs sslrootcert=FILE"),
            None => Roots::Any,
        };
        let identity = match (file("sslcert", "postgresql.crt"), file("sslkey", "postgresql.key")) {
            (Some(_), None) => bail!("sslcert needs sslkey=FILE"),
            (certificate, key) => certificate.zip(key),
        };
        let direct = self.config.get_ssl_negotiation() == SslNegotiation::Direct;
        Ok(Policy { roots, check_name: self.check_name, identity, direct })
    }

    /// The ways to connect that the URL allows, in the order that libpq tries them.
    pub async fn endpoints(&self) -> Result<Vec<Endpoint>> {
        let port = self.port();
        let (addresses, attempts): (Vec<_>, _) =
            match (&self.config.get_hosts()[0], self.config.get_hostaddrs().first()) {
                (_, Some(ip)) => (vec![Address::Tcp((*ip, port).into())], self.attempts),
                (Host::Unix(folder), _) => (vec![Address::Unix(folder.join(format!(".s.PGSQL.{port}")))], &[false]),
                (Host::Tcp(name), _) => {
                    let found = tokio::net::lookup_host((name.as_str(), port)).await;
                    (
                        found.with_context(|| format!("cannot find the host {name}"))?.map(Address::Tcp).collect(),
                        self.attempts,
                    )
                }
            };
        let tls = attempts.contains(&true).then(|| Tls::new(&self.host(), &self.policy()?)).transpose()?;
        let user = match self.config.get_user() {
            Some(user) => user.to_owned(),
            None => nix::unistd::User::from_uid(nix::unistd::geteuid())?.context("the URL names no user")?.name,
        };
        let endpoint = |address: &Address, encrypted: bool| Endpoint {
            address: address.clone(),
            tls: tls.clone().filter(|_| encrypted),
            user: user.clone(),
            password: self.password(),
            database: self.config.get_dbname().unwrap_or(&user).into(),
            options: self.config.get_options().unwrap_or_default().into(),
            application_name: self.config.get_application_name().map(str::to_owned),
            channel_binding: self.config.get_channel_binding(),
        };
        Ok(addresses.iter().flat_map(|address| attempts.iter().map(|tls| endpoint(address, *tls))).collect())
    }
}
