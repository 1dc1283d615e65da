//! One data folder and the postmaster that runs on it.

use super::{binaries::Binaries, config, sandbox::Sandbox};
use crate::{
    logs::{Format, Logs, Mark},
    text::decode,
    wait::{PATIENCE, Poll, within},
};
use anyhow::{Context, Result, bail};
use case_dsl::{evidence::Diagnostic, field::Field, manifest::StopMode};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use std::{
    ffi::OsString,
    fs::{self, File},
    io::Write,
    path::PathBuf,
    sync::Arc,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::{Child, Command},
    task::JoinHandle,
};

pub struct Server {
    sandbox: Arc<Sandbox>,
    binaries: Binaries,
    pub data: PathBuf,
    /// Kept open, so that later settings go to this file whatever a case has put in its place.
    conf: File,
    env: Vec<(String, OsString)>,
    pub port: u16,
    postmaster: Option<Postmaster>,
    pub logs: Logs,
}

struct Postmaster {
    child: Child,
    pid: Pid,
    /// Ends when the log collector has written its last record, which is after every other process has gone.
    stderr: JoinHandle<String>,
    stopping: bool,
}

/// Below the range that the system gives to clients, which could otherwise take a port during a restart.
fn any_port() -> u16 {
    rand::random_range(10_000..32_000)
}

impl Postmaster {
    fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }
}

impl Server {
    /// `data` already holds a copy of the template.
    pub fn new(
        sandbox: Arc<Sandbox>,
        binaries: Binaries,
        major: u32,
        data: PathBuf,
        hba: &[String],
        env: Vec<(String, OsString)>,
    ) -> Result<Self> {
        let mut conf = sandbox.account.create_file(&data.join("postgresql.conf"))?;
        conf.write_all(config::base(major).as_bytes())?;
        sandbox.account.create_file(&data.join("pg_hba.conf"))?.write_all(config::hba(hba).as_bytes())?;
        let logs = Logs::new(&data.join("log"), major >= 15);
        Ok(Self { sandbox, binaries, data, conf, env, port: any_port(), postmaster: None, logs })
    }

    pub fn configure<'a>(&mut self, settings: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<()> {
        Ok(self.conf.write_all(config::lines(settings).as_bytes())?)
    }

    fn command(&self, program: &str) -> Result<Command> {
        let mut command = self.sandbox.command(&self.binaries.folder.join(program), &self.data)?;
        // Symbols are then looked up once, and not in every backend. A user's build may have some that never resolve.
        command.envs(self.binaries.installed_as.map(|_| ("LD_BIND_NOW", "1")));
        command.arg("-D").arg(&self.data).envs(self.env.iter().map(|(name, value)| (name, value)));
        Ok(command)
    }

    pub fn is_running(&mut self) -> bool {
        self.postmaster.as_mut().is_some_and(Postmaster::is_alive)
    }

    pub fn is_stopping(&self) -> bool {
        self.postmaster.as_ref().is_some_and(|postmaster| postmaster.stopping)
    }

    /// A line of postmaster.pid, counted from 1, if the file is this postmaster's.
    fn pid_file_line(&self, pid: Pid, number: usize) -> Option<String> {
        let text = decode(&fs::read(self.data.join("postmaster.pid")).ok()?);
        let own = text.lines().next() == Some(&pid.to_string());
        text.lines().nth(number - 1).filter(|_| own).map(|line| line.trim().to_owned())
    }

    /// Starts a postmaster, even beside one that runs. Returns its reason if it refuses.
    pub async fn start(&mut self) -> Result<Option<Diagnostic>> {
        if self.is_stopping() || !self.is_running() {
            self.until_gone().await?;
        }
        for _ in 0..20 {
            let before = self.logs.read()?;
            let Some(stderr) = self.launch().await? else { return Ok(None) };
            // Once the collector runs, the reason is in the log files.
            self.logs.read()?;
            let logged = self.logs.window(before, |_, _, recent| recent).records.csv;
            let logged: Vec<_> = logged.iter().map(|record| Format::Csv.diagnostic(record)).collect();
            let mut said = logged.iter().filter_map(|found| found.get(Field::MessagePrimary)).chain([stderr.as_str()]);
            if said.any(|text| text.contains("Address already in use")) && !self.is_running() {
                self.port = any_port();
                continue;
            }
            return match refusal(&stderr).or_else(|| logged.iter().find(|found| found.is_fatal()).cloned()) {
                Some(reason) => Ok(Some(reason)),
                None => bail!("the server did not start. {}\n{}", self.binaries.advice(), stderr.trim_end()),
            };
        }
        bail!("found no free port on 127.0.0.1")
    }

    /// `None` once the server accepts sessions, or else what it printed before it gave up.
    async fn launch(&mut self) -> Result<Option<String>> {
        let failed = || format!("cannot run postgres in {}. {}", self.data.display(), self.binaries.advice());
        let mut child = self.command("postgres")?.args(["-p", &self.port.to_string()]).spawn().with_context(failed)?;
        let pid = Pid::from_raw(child.id().context("postgres has no pid")? as i32);
        let mut pipe = child.stderr.take().context("postgres has no stderr")?;
        let stderr = tokio::spawn(async move {
            let mut start = Vec::new();
            _ = (&mut pipe).take(64 << 10).read_to_end(&mut start).await;
            _ = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await;
            decode(&start)
        });
        let mut postmaster = Postmaster { child, pid, stderr, stopping: false };
        let mut poll = Poll::default();
        // The pid file, unlike an answer on the port, can only come from this server.
        while !matches!(self.pid_file_line(pid, 8).as_deref(), Some("ready" | "standby")) {
            if !postmaster.is_alive() {
                return Ok(Some(postmaster.stderr.await?));
            }
            poll.pause().await;
        }
        let segment = self.pid_file_line(pid, 7).and_then(|line| line.split_whitespace().nth(1)?.parse().ok());
        if let Some(segment) = segment {
            // Marked for removal, the System V segment goes with the last process that uses it, even after SIGKILL.
            // SAFETY: IPC_RMID does not read the buffer.
            unsafe { libc::shmctl(segment, libc::IPC_RMID, std::ptr::null_mut()) };
        }
        self.postmaster = Some(postmaster);
        Ok(None)
    }

    async fn until_gone(&mut self) -> Result<()> {
        if let Some(postmaster) = &mut self.postmaster {
            postmaster.child.wait().await?;
            let mut poll = Poll::default();
            while !postmaster.stderr.is_finished() {
                poll.pause().await;
            }
        }
        self.postmaster = None;
        Ok(())
    }

    fn running(&mut self) -> Result<&mut Postmaster> {
        self.postmaster
            .as_mut()
            .and_then(|found| found.is_alive().then_some(found))
            .context("the server is not running")
    }

    pub async fn signal(&mut self, signal: Signal) -> Result<()> {
        let postmaster = self.running()?;
        kill(postmaster.pid, signal)?;
        postmaster.stopping |= matches!(signal, Signal::SIGTERM | Signal::SIGINT | Signal::SIGQUIT);
        if signal == Signal::SIGKILL {
            postmaster.child.wait().await?;
        }
        Ok(())
    }

    /// A smart stop returns once it has begun, since it lasts as long as any session. The others return at its end.
    pub async fn stop(&mut self, mode: StopMode) -> Result<()> {
        let pid = self.running()?.pid;
        match mode {
            StopMode::Smart => self.signal(Signal::SIGTERM).await?,
            StopMode::Fast => self.signal(Signal::SIGINT).await?,
            StopMode::Immediate => self.signal(Signal::SIGQUIT).await?,
        }
        if mode != StopMode::Smart {
            return self.until_gone().await;
        }
        let mut poll = Poll::default();
        while self.is_running() && self.pid_file_line(pid, 8).as_deref() != Some("stopping") {
            poll.pause().await;
        }
        Ok(())
    }

    pub async fn reload(&mut self) -> Result<()> {
        self.signal(Signal::SIGHUP).await?;
        // The postmaster handles a pending signal before it accepts the next connection.
        self.knock().await.map(drop)
    }

    /// Waits until the postmaster has dealt with the end of these backends. One that crashed hangs up on its client
    /// first, and only then takes the other sessions with it.
    pub async fn until_reaped(&mut self, backends: &[i32]) {
        let mut poll = Poll::default();
        while self.is_running() && backends.iter().any(|pid| kill(Pid::from_raw(*pid), None).is_ok()) {
            poll.pause().await;
        }
        if self.is_running() {
            _ = self.knock().await;
        }
    }

    pub async fn promote(&mut self) -> Result<()> {
        let output = self.command("pg_ctl")?.args(["promote", "-W"]).spawn()?.wait_with_output().await?;
        if !output.status.success() {
            bail!("{}", decode(&output.stderr).trim_end());
        }
        Ok(())
    }

    /// Sends a startup packet of impossible length, which the server logs with the client's port. Unlike a RAISE
    /// LOG, this needs no session, so it works during a shutdown and when every connection slot is taken.
    async fn knock(&self) -> Result<u16> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).await?;
        let port = stream.local_addr()?.port();
        stream.write_all(&[0; 4]).await?;
        _ = stream.read(&mut [0; 256]).await;
        Ok(port)
    }

    /// Reads the logs up to now. The collector keeps order, so a marker's record comes after all earlier ones.
    pub async fn catch_up(&mut self) -> Result<Mark> {
        within(PATIENCE, "waiting for the server's log", async {
            let before = self.logs.read()?;
            let marker = if self.is_running() { self.knock().await.ok() } else { None };
            let mut poll = Poll::default();
            loop {
                let ended = self.postmaster.as_ref().is_none_or(|postmaster| postmaster.stderr.is_finished());
                let mark = self.logs.read()?;
                if ended || marker.is_some_and(|port| self.logs.all_mention(port, before)) {
                    return Ok(mark);
                }
                poll.pause().await;
            }
        })
        .await
    }
}

impl Drop for Server {
    /// A backend that is busy does not notice that its postmaster was killed. Its working folder proves it ours.
    fn drop(&mut self) {
        if self.postmaster.as_mut().is_none_or(|postmaster| postmaster.is_alive() || postmaster.stderr.is_finished()) {
            return;
        }
        let Ok(data) = self.data.canonicalize() else { return };
        for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let link = |name| fs::read_link(process.path().join(name)).unwrap_or_default();
            if link("cwd") == data
                && link("exe").ends_with("postgres")
                && let Some(pid) = process.file_name().to_str().and_then(|name| name.parse().ok())
            {
                _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
        }
    }
}

/// The FATAL in what a postmaster printed. A code is there only if it got as far as reading the verbosity.
fn refusal(stderr: &str) -> Option<Diagnostic> {
    let lines = stderr.lines().filter_map(|line| line.split_once(":  "));
    let mut lines = lines.skip_while(|(label, _)| !label.ends_with("FATAL") && !label.ends_with("PANIC"));
    let (label, first) = lines.next()?;
    let mut found = Diagnostic::default();
    let mut set = |field, text: &str| drop(found.fields.insert(field, text.into()));
    set(Field::Severity, &label[label.len() - 5..]);
    set(Field::SeverityNonlocalized, &label[label.len() - 5..]);
    match first.split_once(": ").filter(|(code, _)| code.len() == 5 && *code == code.to_uppercase()) {
        Some((code, message)) => {
            [(Field::Sqlstate, code), (Field::MessagePrimary, message)].into_iter().for_each(|(f, t)| set(f, t))
        }
        None => set(Field::MessagePrimary, first),
    }
    for (label, text) in lines {
        match label {
            "DETAIL" => set(Field::MessageDetail, text),
            "HINT" => set(Field::MessageHint, text),
            "CONTEXT" => set(Field::Context, text),
            "LOCATION" => crate::logs::location(text).for_each(|(field, text)| set(field, text)),
            _ => break,
        }
    }
    Some(found)
}

/// Whether a log record is only the answer to the runner's own knock.
pub fn is_marker(format: Format, record: &crate::logs::Record) -> bool {
    format.diagnostic(record).get(Field::MessagePrimary) == Some("invalid length of startup packet")
}
