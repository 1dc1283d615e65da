//! What evidence says about a target.

use super::{
    binaries::Binaries,
    remote::{Confinement, Remote},
    roles::ORDINARY,
};
use crate::session::Session;
use anyhow::Result;
use case_dsl::{Version, evidence::Environment};

const SETTINGS: [&str; 10] = [
    "TimeZone",
    "lc_messages",
    "log_destination",
    "log_error_verbosity",
    "log_min_error_statement",
    "log_min_messages",
    "logging_collector",
    "max_connections",
    "server_encoding",
    "wal_level",
];

/// All that is known without asking: from the host, and from what the server said at login.
fn reported(owner: Option<&Session>) -> Environment {
    let parameter = |name| owner.and_then(|owner| owner.parameter(name)).map(str::to_owned);
    let server_version = parameter("server_version").unwrap_or_else(|| "unknown".into());
    let host = nix::sys::utsname::uname().ok();
    let release = host.map(|host| format!("{}-{}", host.sysname().display(), host.release().display()));
    Environment {
        server_version_num: Version::from_banner(&server_version).unwrap_or_default().number().to_string(),
        server_version,
        backend_pid: owner.and_then(Session::key).map(|key| key.pid),
        driver: "tokio-postgres 0.7".into(),
        pgcase_version: env!("CARGO_PKG_VERSION").into(),
        machine: std::env::consts::ARCH.into(),
        platform: release.unwrap_or_else(|| std::env::consts::OS.into()),
        settings: SETTINGS.iter().map(|name| ((*name).into(), parameter(name))).collect(),
        ..Environment::default()
    }
}

pub async fn of_server(binaries: &Binaries, owner: &mut Session) -> Result<Environment> {
    let values =
        owner.query(format!("SELECT {}", SETTINGS.map(|name| format!("current_setting('{name}')")).join(", "))).await?;
    let known = reported(Some(owner));
    let path = |name: &str| binaries.folder.join(name).display().to_string();
    let mut binary = vec![("bindir", binaries.folder.display().to_string()), ("postgres", path("postgres"))];
    if binaries.folder.join("pg_config").exists() {
        binary.extend([
            ("pg_config", path("pg_config")),
            ("pg_config_version", format!("PostgreSQL {}", known.server_version)),
        ]);
    }
    Ok(Environment {
        target_kind: if binaries.installed_as.is_some() { "conda-forge" } else { "binaries" }.into(),
        connection_scope: "runner-owned localhost port".into(),
        current_user: ORDINARY.into(),
        binary: binary.into_iter().map(|(key, value)| (key.into(), value)).collect(),
        locale: Some("C".into()),
        settings: SETTINGS.map(String::from).into_iter().zip(values.into_iter().flatten()).collect(),
        ..known
    })
}

pub fn of_url(remote: &Remote, owner: Option<&Session>) -> Environment {
    let pooling = match (remote.proxied, remote.confinement) {
        (true, Confinement::Transaction) => ", through a pooler in transaction mode",
        (false, Confinement::Transaction) => ", treated as a pooler in transaction mode",
        (true, _) => ", through a proxy or a pooler in session mode",
        _ => "",
    };
    let tls = if remote.endpoint.tls.is_some() { ", by TLS" } else { "" };
    let mut found = Environment {
        target_kind: "url".into(),
        connection_scope: format!(
            "{}:{}/{}{tls}{pooling}",
            remote.url.host(),
            remote.url.port(),
            remote.endpoint.database
        ),
        current_user: remote.endpoint.user.clone(),
        ..reported(owner)
    };
    if let Some(password) = remote.url.password() {
        let texts = [&mut found.current_user, &mut found.connection_scope, &mut found.server_version];
        texts
            .into_iter()
            .chain(found.settings.values_mut().flatten())
            .for_each(|text| crate::text::hide(text, &password));
    }
    found
}
