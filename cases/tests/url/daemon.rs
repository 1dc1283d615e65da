//! A server process with a folder and a port of its own. Neither outlives the test program, however it ends.

use crate::support::wait_until;
use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::{Read, Seek},
    net::TcpListener,
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};
use tempfile::TempDir;

/// Stops the server with signal `$2` when its own input ends, and removes the folder `$1` once the server is gone.
const SUPERVISOR: &str = r#"folder=$1 signal=$2; shift 2; exec 3<&0; "$@" & server=$!
    (read -r _ <&3; kill -s "$signal" $server) & wait $server; kill $!; rm -rf -- "$folder""#;

/// PostgreSQL and PgBouncer refuse to run as root.
const NOBODY: u32 = 65534;

/// The folder of a server that is yet to start.
pub struct Home {
    folder: TempDir,
    account: Option<u32>,
    pub port: u16,
}

pub struct Daemon {
    pub home: Home,
    supervisor: Child,
    log: File,
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Home {
    fn new() -> Self {
        // Its path must be short enough for a socket, and open to the server's account.
        let folder = tempfile::Builder::new().prefix("pgcase-test-").tempdir_in("/tmp").unwrap();
        let account = (fs::metadata(&folder).unwrap().uid() == 0).then_some(NOBODY);
        fs::set_permissions(&folder, Permissions::from_mode(0o700)).unwrap();
        chown(&folder, account, account).unwrap();
        Self { folder, account, port: free_port() }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.path().join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        chown(&path, self.account, self.account).unwrap();
        path
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", "/usr/bin:/usr/sbin:/bin:/usr/local/bin").current_dir(self.path());
        if let Some(id) = self.account {
            command.uid(id).gid(id);
        }
        command
    }
}

impl Daemon {
    /// `prepare` fills the folder and gives the command. The server is up once its log has `ready`.
    pub fn start(stop_signal: &str, ready: &str, prepare: impl Fn(&Home) -> Vec<String>) -> Self {
        loop {
            let (home, log) = (Home::new(), tempfile::NamedTempFile::new().unwrap());
            let mut command = home.command("/bin/sh");
            command.args(["-c", SUPERVISOR, "supervisor"]).arg(home.path()).arg(stop_signal).args(prepare(&home));
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log.reopen().unwrap()).process_group(0);
            let mut daemon = Self { supervisor: command.spawn().unwrap(), home, log: log.into_file() };
            wait_until("the server is up", || {
                daemon.log().contains(ready) || daemon.supervisor.try_wait().unwrap().is_some()
            });
            // Someone else may have taken the port since it was free.
            if !daemon.log().contains("Address already in use") {
                assert!(daemon.log().contains(ready), "{}", daemon.log());
                return daemon;
            }
        }
    }

    fn log(&mut self) -> String {
        let mut text = String::new();
        self.log.rewind().and_then(|()| self.log.read_to_string(&mut text)).unwrap();
        text
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // This closes its input first.
        _ = self.supervisor.wait();
    }
}
