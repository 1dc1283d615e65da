//! Targets by URL: real servers, TLS, PgBouncer, and servers that misbehave. Each test starts what it talks to.

#[path = "../support/mod.rs"]
mod support;

mod authority;
mod daemon;
mod mock;
mod postgres;
mod run;

mod direct;
mod misbehaving;
mod owner;
mod password;
mod pgbouncer;
mod tls;
