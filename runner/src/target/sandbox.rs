//! A temporary folder and the processes that run in it. Neither outlives this process, however it ends.
//!
//! Destructors do not run on a signal, nor for a test binary's statics. So each sandbox has a supervisor: a shell in a
//! process group of its own, which the sandbox's servers join.

use crate::text::random;
use anyhow::{Context, Result};
use nix::{
    sys::wait::{WaitPidFlag, WaitStatus, waitpid},
    unistd::{Uid, User, geteuid},
};
use std::{
    ffi::OsStr,
    fs::{self, DirBuilder, File, Permissions},
    io::{self, PipeWriter, Write},
    os::unix::{
        fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Mutex, MutexGuard, Once, PoisonError},
    time::{Duration, Instant},
};

/// Its input ends when this process lets go of it. Its output is the reading end of a pipe that everything in the
/// sandbox holds open, so that it ends when they are all gone. Most files are in `base`, and go meanwhile.
const SUPERVISOR: &str = r#"trap '' HUP INT QUIT TERM; read -r _; kill -s QUIT 0
rm -rf -- "$1"/*/base; read -r _ <&1; exec rm -rf -- "$1""#;

const PREFIX: &str = "pgcase-run-";
/// Locked for as long as the process that made the sandbox lives.
const CLAIM: &str = "pgcase-claim";

struct Supervisor {
    child: Child,
    presence: Option<PipeWriter>,
}

static SUPERVISORS: Mutex<Vec<Supervisor>> = Mutex::new(Vec::new());

fn supervisors() -> MutexGuard<'static, Vec<Supervisor>> {
    SUPERVISORS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Supervisor {
    fn release(&mut self) {
        (self.child.stdin, self.presence) = (None, None);
    }

    fn is_working(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }
}

/// On a normal exit, the servers and folders are gone before the process is.
extern "C" fn finish() {
    // A log collector outlasts its postmaster by a moment. Adopted, it is not left for a slow init to reap.
    #[cfg(target_os = "linux")]
    let _adopts = nix::sys::prctl::set_child_subreaper(true);
    let mut all = std::mem::take(&mut *supervisors());
    all.iter_mut().for_each(Supervisor::release);
    let deadline = Instant::now() + Duration::from_secs(20);
    while all.iter_mut().any(Supervisor::is_working) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(200));
    }
    while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok_and(|status| status != WaitStatus::StillAlive) {}
}

/// Whom a sandbox's processes run as. `None` is the user; PostgreSQL refuses root.
#[derive(Clone, Copy)]
pub struct Account(pub Option<u32>);

impl Account {
    /// An id that no account has, so that no other local user, not even `nobody`, can read a server's files.
    pub fn for_servers() -> Self {
        let unused =
            || (65520..65530).find(|id| matches!(User::from_uid(Uid::from_raw(*id)), Ok(None))).unwrap_or(65520);
        Self(geteuid().is_root().then(unused))
    }

    /// initdb insists on an account with a name.
    pub fn for_initdb() -> Self {
        let nobody = || User::from_name("nobody").ok().flatten().map_or(65534, |user| user.uid.as_raw());
        Self(geteuid().is_root().then(nobody))
    }

    pub fn create_dir(self, path: &Path) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(path)?;
        self.0.map_or(Ok(()), |id| chown(path, Some(id), Some(id)))
    }

    pub fn create_file(self, path: &Path) -> io::Result<File> {
        use std::os::unix::fs::{OpenOptionsExt, fchown};
        let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        self.0.map_or(Ok(()), |id| fchown(&file, Some(id), Some(id)))?;
        Ok(file)
    }
}

pub struct Sandbox {
    pub folder: PathBuf,
    pub account: Account,
    supervisor: u32,
    _claim: File,
}

/// `TMPDIR`, or else memory where there is plenty: a server makes and drops many small files, and none must last.
fn parent() -> PathBuf {
    let roomy = |path: &Path| {
        let free = |found: nix::sys::statvfs::Statvfs| {
            u128::from(found.blocks_available()) * u128::from(found.fragment_size())
        };
        nix::sys::statvfs::statvfs(path).is_ok_and(|found| free(found) >= 3 << 30)
            && nix::unistd::access(path, nix::unistd::AccessFlags::W_OK).is_ok()
    };
    match std::env::var_os("TMPDIR").filter(|path| !path.is_empty()) {
        Some(chosen) => std::path::absolute(&chosen).unwrap_or(chosen.into()),
        None if roomy(Path::new("/dev/shm")) => "/dev/shm".into(),
        None => "/tmp".into(),
    }
}

impl Sandbox {
    pub fn new(account: Account) -> Result<Self> {
        static FIRST: Once = Once::new();
        let parent = parent();
        FIRST.call_once(|| {
            // SAFETY: `finish` takes no arguments, does not unwind, and lives as long as the program.
            unsafe { libc::atexit(finish) };
            sweep(&parent);
        });
        let folder = parent.join(format!("{PREFIX}{}", random::<12>()));
        let (gone, presence) = io::pipe()?;
        // The supervisor comes first, so that there is no moment at which the folder has none.
        let child = Command::new("/bin/sh")
            .args([OsStr::new("-c"), SUPERVISOR.as_ref(), "pgcase-supervisor".as_ref(), folder.as_ref()])
            .env_clear()
            .envs([("PATH", "/usr/bin:/bin")].into_iter().filter(|_| Path::new("/bin/rm").exists()))
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(gone)
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start /bin/sh")?;
        let supervisor = child.id();
        let mut all = supervisors();
        all.retain_mut(Supervisor::is_working);
        all.push(Supervisor { child, presence: Some(presence) });
        let create = || {
            // Others may pass through, to folders that only the account can enter.
            DirBuilder::new().mode(0o700).create(&folder)?;
            fs::set_permissions(&folder, Permissions::from_mode(0o711))?;
            let mut claim = Account(None).create_file(&folder.join(CLAIM))?;
            claim.lock()?;
            claim.write_all(PREFIX.as_bytes())?;
            io::Result::Ok(claim)
        };
        let advice = || format!("cannot create a folder in {}; free some space there, or set TMPDIR", parent.display());
        Ok(Self { _claim: create().with_context(advice)?, folder, account, supervisor })
    }

    /// While this is held, the folder is not removed.
    pub fn presence(&self) -> Result<PipeWriter> {
        let all = supervisors();
        let own = all.iter().find(|one| one.child.id() == self.supervisor).and_then(|one| one.presence.as_ref());
        Ok(own.context("the server's supervisor is gone")?.try_clone()?)
    }

    /// A command with a fixed environment, which is told to quit when the sandbox ends.
    pub fn command(&self, program: &Path, home: &Path) -> Result<tokio::process::Command> {
        let mut command = Command::new(program);
        command.env_clear().envs([("PATH", "/usr/bin:/bin"), ("LC_ALL", "C"), ("TZ", "UTC")]).env("HOME", home);
        // A patched build may need its own libraries.
        command.envs(
            ["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"]
                .into_iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        command.current_dir(home).stdin(self.presence()?).stdout(Stdio::null()).stderr(Stdio::piped());
        command.process_group(self.supervisor as i32);
        if let Some(id) = self.account.0 {
            command.uid(id).gid(id);
        }
        Ok(command.into())
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        supervisors().iter_mut().filter(|one| one.child.id() == self.supervisor).for_each(Supervisor::release);
    }
}

/// Removes what is left after a power cut, or a kill that took the supervisor too: only this user's folders that hold
/// pgcase's claim, and only if nothing has it locked.
fn sweep(parent: &Path) {
    let abandoned = |entry: &fs::DirEntry| {
        let own = entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == geteuid().as_raw());
        let claim = entry.path().join(CLAIM);
        own && fs::read(&claim).is_ok_and(|text| text == PREFIX.as_bytes())
            && File::open(claim).is_ok_and(|claim| claim.try_lock().is_ok())
    };
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()) && abandoned(&entry) {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}
