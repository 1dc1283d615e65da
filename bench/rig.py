"""What every section uses: PostgreSQL 18, servers for the peers, and timing in alternation."""

import contextlib
import glob
import itertools
import os
import shutil
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PGCASE = ROOT / "target/release/pgcase"
EXAMPLES = ROOT / "target/release/examples"
CATALOGUE = ROOT / "cases"
CORES = len(os.sched_getaffinity(0))

# The settings that make pgcase's own servers quick, given to every peer too.
SETTINGS = """
fsync = off
full_page_writes = off
autovacuum = off
shared_buffers = 16MB
huge_pages = off
wal_init_zero = off
io_method = sync
min_dynamic_shared_memory = 4MB
"""

# PostgreSQL refuses root.
AS_SERVER = {"user": "nobody", "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def run(*commands, check=True, **options):
    """Runs commands side by side. Returns whether all succeeded."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        to = {"stdout": output, "stderr": output}
        started = [subprocess.Popen([str(word) for word in command], **to, **options) for command in commands]
        held = not any([process.wait() for process in started])
        if check and not held:
            output.seek(0)
            raise SystemExit(f"{output.read()}\nfailed: {commands}")
    return held


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Rig:
    def __init__(self, tools, stack):
        self.tools = Path(tools)
        # Tests and their output are on disk. Data folders are where pgcase puts its own: in memory, if there is room.
        roomy = "TMPDIR" not in os.environ and shutil.disk_usage("/dev/shm").free >= 3 << 30
        self.files = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.data = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm" if roomy else None)))
        self.out = self.files / "out"
        for folder in (self.files, self.data):
            folder.chmod(0o777)
        installed = subprocess.check_output([PGCASE, "targets", "install", "18"], text=True)
        self.bin = Path(installed.strip().split(" is in ")[1])
        self.server_env = {"PATH": f"{self.bin}:/usr/bin:/bin", "LC_ALL": "C"}
        self.settings = self.data / "settings.conf"
        self.settings.write_text(SETTINGS)
        self.pgtap = self.data / "pgtap.sql"
        script = max(path for path in glob.glob("/usr/share/postgresql/*/extension/pgtap--*.sql") if path.count("--") == 1)
        shutil.copyfile(script, self.pgtap)
        self.template, self.pgtap_template = self.data / "template", self.data / "pgtap-template"
        self.initdb(self.template)
        self.as_server("cp", "-a", self.template, self.pgtap_template)
        with self.serve(self.pgtap_template, signal.SIGINT) as port:
            self.load_pgtap(port)

    def as_server(self, *command, env=None, check=True):
        return run(command, cwd=self.data, env={**self.server_env, **(env or {})}, check=check, **AS_SERVER)

    def clear(self):
        shutil.rmtree(self.out, ignore_errors=True)

    def initdb(self, folder):
        self.as_server(self.bin / "initdb", "-N", "--no-locale", "-E", "UTF8", "-A", "trust", folder)

    def role(self):
        return AS_SERVER.get("user") or os.environ["USER"]

    def load_pgtap(self, port):
        self.as_server(self.bin / "psql", "-Xq1", "-h", "127.0.0.1", "-p", port, "-f", self.pgtap, "postgres")

    @contextlib.contextmanager
    def serve(self, folder, stop=signal.SIGQUIT):
        """Started as pgcase does it: pg_ctl would add its polling, up to 0.1 s at each end."""
        port, pid_file = free_port(), folder / "postmaster.pid"
        settings = ["--" + line.replace(" ", "") for line in SETTINGS.split("\n") if line]
        command = [self.bin / "postgres", "-D", folder, "-p", str(port), "-k", self.data, *settings]
        env = {**self.server_env, "LD_BIND_NOW": "1"}
        postmaster = subprocess.Popen(command, cwd=self.data, env=env, stderr=subprocess.DEVNULL, **AS_SERVER)
        try:
            deadline = time.monotonic() + 60
            while not (pid_file.exists() and "\nready" in pid_file.read_text()):
                if postmaster.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"failed: {command}")
                time.sleep(0.001)
            yield port
        finally:
            postmaster.send_signal(stop)
            postmaster.wait()

    @contextlib.contextmanager
    def server(self, cached=True, pgtap=False, name="server"):
        """A server from nothing to removed, for a peer that starts none itself."""
        folder = self.data / name
        if cached:
            self.as_server("cp", "-a", self.pgtap_template if pgtap else self.template, folder)
        else:
            self.initdb(folder)
        try:
            with self.serve(folder) as port:
                if pgtap and not cached:
                    self.load_pgtap(port)
                yield port
        finally:
            shutil.rmtree(folder)

    def url(self, port):
        return f"postgres://{self.role()}@127.0.0.1:{port}/postgres?sslmode=disable"

    def folder(self, name):
        """A new, empty folder that the server's account can write to."""
        path = self.files / name
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir()
        path.chmod(0o777)
        return path


@dataclass
class Timing:
    seconds: list

    @property
    def median(self):
        return statistics.median(self.seconds)

    def __str__(self):
        return f"{self.median:.3f} ({min(self.seconds):.3f} to {max(self.seconds):.3f})"


def alternate(rounds, contenders, before=lambda: None, warm_up=True):
    """Times each function once per round, in turn."""
    timings = {name: Timing([]) for name in contenders}
    for round_number in range(-int(warm_up), rounds):
        for name, work in contenders.items():
            before()
            started = time.perf_counter()
            if work() is False:
                raise SystemExit(f"failed: {name}")
            if round_number >= 0:
                timings[name].seconds.append(time.perf_counter() - started)
    return timings


def table(title, head, rows):
    print(f"\n{title}\n")
    for row in itertools.chain([head, ["---"] * len(head)], rows):
        print("| " + " | ".join(str(cell) for cell in row) + " |", flush=True)
