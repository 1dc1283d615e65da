"""The benchmark's sections. Each prints a table of docs/benchmarks.md."""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import time
from functools import partial

import peers
from interfaces import interfaces
from peers import CODE, WRONG
from rig import CATALOGUE, CORES, EXAMPLES, PGCASE, ROOT, Rig, alternate, run, table

BARE = EXAMPLES / "bare_client"


def against_peers(rig, rounds):
    for fresh in (True, False):
        ours = {
            "pgcase, a manifest per case": partial(peers.pgcase, per_manifest=1),
            "pgcase, one manifest": partial(peers.pgcase, per_manifest=200),
        }
        theirs = {"sqllogictest": peers.sqllogictest, "pytest with psycopg": peers.pytest}
        for name, peer in {"pg_regress": peers.pg_regress, "pgTAP": peers.pgtap}.items():
            theirs[name + (", `\\connect` between cases" if fresh else "")] = partial(peer, file_per_case=False)
            if fresh:
                theirs[f"{name}, a file per case"] = partial(peer, file_per_case=True)
        makers = {(name, True): make for name, make in ours.items()}
        makers |= {(name, cached): partial(make, cached=cached) for name, make in theirs.items() for cached in (False, True)}
        for name, make in makers.items():
            if make(rig, "wrong", [WRONG], fresh)() or not make(rig, "right", [CODE], fresh)():
                raise SystemExit(f"{name} does not tell a wrong code from the right one")
        work = {name: make(rig, f"tool{at}", [CODE] * 200, fresh) for at, (name, make) in enumerate(makers.items())}
        with rig.server(name="running") as port:
            floor = lambda: run([BARE, rig.url(port), 200, 2 * CORES, "fresh" if fresh else "reused"])
            took = alternate(rounds, {**work, "floor": floor}, rig.clear)
        slower = max(took[name, True].median for name in ours)
        cell = lambda key: f"{took[key]}, {took[key].median / slower:.1f}x"
        rows = [[name, "", took[name, True]] for name in ours]
        rows += [[name, cell((name, False)), cell((name, True))] for name in sorted(theirs, key=lambda name: took[name, True].median)]
        rows.append(["The SQL alone, on a server that is running already", "", cell("floor")])
        table(f"200 cases, {'a fresh session each' if fresh else 'sessions reused'} (seconds)", ["", "with initdb", "from a cached template"], rows)


def one(rig, rounds):
    work = {
        "`pgcase run`": peers.pgcase(rig, "pgcase", [CODE], True, 1),
        "`pgcase probe`": lambda: run([PGCASE, "probe", "SELECT 1/0"]),
        "pg_regress with initdb": peers.pg_regress(rig, "initdb", [CODE], True, False, True),
        "pg_regress from a cached template": peers.pg_regress(rig, "cached", [CODE], True, True, True),
    }
    took = alternate(3 * rounds, work, rig.clear)
    table("One case", ["", "seconds", "against `pgcase run`"], [[name, t, f"{t.median / took['`pgcase run`'].median:.1f}x"] for name, t in took.items()])


def watching_memory(command, peaks):
    """Runs pgcase, and notes the most memory that its own process held."""
    process, peak = subprocess.Popen(command, stdout=subprocess.DEVNULL), 0
    while True:
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{process.pid}/status") as status:
            peak = int(status.read().split("VmHWM:")[1].split()[0])
        with contextlib.suppress(subprocess.TimeoutExpired):
            held = process.wait(0.05) == 0
            peaks.append(peak // 1000)
            return held


def scale(rig, rounds):
    rows = []
    for count, per_manifest, fresh in [(2000, 10, True), (2000, 10, False), (20000, 10, True), (20000, 10, False), (20000, 20000, False), (20000, 1, False)]:
        command, peaks = peers.pgcase_command(rig, "pgcase", [CODE] * count, fresh, per_manifest), []

        def bare():
            with rig.server() as port:
                run([BARE, rig.url(port), count, 2 * CORES, "fresh" if fresh else "reused"])

        took = alternate(rounds if count < 20000 else 1 if fresh else min(rounds, 3), {"ours": partial(watching_memory, command, peaks), "bare": bare}, rig.clear, warm_up=False)
        ours, floor = took["ours"].median, took["bare"].median
        rows.append([count, per_manifest, "fresh" if fresh else "reused", f"{ours:.2f}", f"{floor:.2f}", f"{ours / floor:.2f}x", f"{1000 * ours / count:.2f}", max(peaks)])
    table("Many cases, from no server", ["cases", "per manifest", "sessions", "pgcase (s)", "bare (s)", "ratio", "ms per case", "MB"], rows)


def url(rig, rounds):
    rows = []
    for fresh in (True, False):
        with rig.server() as port:
            command = peers.pgcase_command(rig, "pgcase", [CODE] * 2000, fresh, 10, rig.url(port))
            bare = [BARE, rig.url(port), 2000, 4, "fresh" if fresh else "reused"]
            vacuum = [rig.bin / "psql", rig.url(port), "-c", "VACUUM", "-c", "CHECKPOINT"]
            took = alternate(rounds, {"ours": lambda: run(command), "bare": lambda: run(bare)}, lambda: (rig.clear(), run(vacuum)), warm_up=False)
        rows.append(["fresh" if fresh else "reused", took["ours"], took["bare"], f"{took['ours'].median / took['bare'].median:.2f}x"])
    table("2,000 cases on a running server, by URL", ["sessions", "pgcase (s)", "bare (s)", "ratio"], rows)


def busy_seconds():
    """The whole machine's, because a process's own count leaves out servers that it did not wait for."""
    with open("/proc/stat") as stat:
        user, nice, system, _idle, _iowait, irq, softirq = map(int, stat.readline().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def catalogue(rig, rounds):
    run([PGCASE, "probe", "", "--target", "all"])
    rows = []
    for _ in range(min(rounds, 3)):
        rig.clear()
        started, busy = time.perf_counter(), busy_seconds()
        run([PGCASE, "run", "--target", "all", "--out", rig.out])
        wall, busy = time.perf_counter() - started, busy_seconds() - busy
        rows.append([f"{wall:.1f}", f"{busy:.1f}", f"{wall / (busy / CORES):.2f}x"])
    table("The catalogue on nine majors", ["wall (s)", "CPU (s)", "wall over CPU per core"], rows)


def reading(rig, rounds):
    sizes = {}
    run([PGCASE, "run", CATALOGUE, "--target", "all", "--out", rig.files / "evidence"])
    for copies in (1, 10):
        cases, evidence = rig.folder(f"cases{copies}"), rig.folder(f"evidence{copies}")
        shutil.copytree(rig.files / "evidence/raw", evidence / "raw")
        for source, folder in ((CATALOGUE, cases), (rig.files / "evidence", evidence)):
            for path in source.glob("*.json"):
                for copy in range(copies):
                    text = path.read_text()
                    named = json.dumps(path.name)
                    (folder / f"{copy}-{path.name}").write_text(text.replace(f'"name": {named}', f'"name": "{copy}-{path.name}"'))
        work = {
            "validate": lambda: run([PGCASE, "validate", cases]),
            "verify": lambda: run([PGCASE, "verify", evidence]),
            "diff": lambda: subprocess.call([PGCASE, "diff", evidence, "-t", "pg10", "-t", "pg18"], stdout=subprocess.DEVNULL) == 1,
            "report": lambda: run([PGCASE, "report", evidence, "--out", rig.out]),
        }
        if copies == 1:
            work["explain 23505"] = lambda: run([PGCASE, "explain", "23505"])
            work["explain MESSAGE"] = lambda: run([PGCASE, "explain", 'ERROR:  relation "orders" does not exist'])
        sizes[copies] = alternate(rounds, work, rig.clear)
    table("The other commands (seconds)", ["", "the catalogue", "ten times that"], [[f"`{name}`", t, sizes[10].get(name, "")] for name, t in sizes[1].items()])


def build(rig, _rounds):
    builds = {"`cargo test --workspace --no-run`": ["test", "--workspace", "--no-run"], "`cargo build --release`": ["build", "--release"]}
    work = {name: partial(run, ["cargo", *words, "--target-dir", rig.out], cwd=ROOT) for name, words in builds.items()}
    table("A clean build", ["", "seconds"], [[name, f"{t.median:.0f}"] for name, t in alternate(1, work, rig.clear, warm_up=False).items()])


SECTIONS = {"peers": against_peers, "one": one, "scale": scale, "url": url, "catalogue": catalogue, "interfaces": interfaces, "reading": reading, "build": build}

parser = argparse.ArgumentParser(prog="bench/run")
parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--tools", help=argparse.SUPPRESS)
arguments = parser.parse_args()
if unknown := set(arguments.sections) - set(SECTIONS):
    parser.error(f"no section {unknown.pop()}; choose from {', '.join(SECTIONS)}")
with contextlib.ExitStack() as stack:
    rig = Rig(arguments.tools, stack)
    for name in arguments.sections or SECTIONS:
        SECTIONS[name](rig, arguments.rounds)
