"""The same manifests through the command, the library, `cargo test` and nextest."""

import os
import re
import shutil
from functools import partial

import peers
from rig import CATALOGUE, EXAMPLES, PGCASE, ROOT, alternate, run, table

# The same path each time, so that cargo reuses what it built for it.
CRATE = ROOT / "target/tmp/bench-crate"


def new_crate():
    """A user's crate with no cases yet. With the workspace's lock file, features and profile, no dependency is built again."""
    shutil.rmtree(CRATE, ignore_errors=True)
    for folder in ("cases", "tests"):
        (CRATE / folder).mkdir(parents=True)
    profile = re.search(r"^\[profile.*", (ROOT / "Cargo.toml").read_text(), re.M | re.S)[0]
    (CRATE / "Cargo.toml").write_text(f"""
[package]
name = "bench-crate"
edition = "2024"

[dev-dependencies]
case-macros = {{ path = "../../../case-macros" }}
pgcase-runner = {{ path = "../../../runner", features = ["cli"] }}

[workspace]

{profile}""")
    (CRATE / "tests/cases.rs").write_text('case_macros::cases!("cases");\n')
    shutil.copy(ROOT / "examples/shop/build.rs", CRATE)
    shutil.copy(ROOT / "Cargo.lock", CRATE)
    return CRATE / "cases"


def copies_of_the_catalogue(folder, copies):
    for path in CATALOGUE.glob("*.json"):
        for copy in range(copies):
            shutil.copy(path, folder / f"{copy}-{path.name}")


def row(rig, name, fill, rounds):
    env = {**os.environ, "PGCASE_OUT": str(rig.out), "CARGO_TARGET_DIR": str(ROOT / "target")}
    inside = lambda *command: run(command, cwd=CRATE, env=env)
    folder = new_crate()
    fill(folder)
    inside("cargo", "test", "--no-run")
    commands = [[PGCASE, "run", folder], [EXAMPLES / "run_folder", folder, rig.out], ["cargo", "test"], ["cargo", "nextest", "run"]]
    took = alternate(rounds, {str(command): partial(inside, *command) for command in commands}, rig.clear, warm_up=False)
    edited = next(folder.glob("*22012.json"), None) or next(folder.iterdir())
    original = edited.read_text()
    edits = (original.replace("{", "{" + "\n" * number, 1) for number in range(1, 100))
    only = "22012" if "22012" in edited.name else "case_0::"
    edit = alternate(rounds, {"": partial(inside, "cargo", "test", only)}, lambda: edited.write_text(next(edits)), warm_up=False)
    shutil.rmtree(CRATE)
    first = next(iter(took.values())).median
    return [name, *(f"{t}, {t.median / first:.2f}x" for t in took.values()), edit[""]]


def interfaces(rig, rounds):
    rounds = min(rounds, 3)
    inputs = [
        ("One case", lambda folder: peers.manifests(folder, [peers.CODE], 1), rounds),
        ("200 cases in one manifest", lambda folder: peers.manifests(folder, [peers.CODE] * 200, 200), rounds),
        ("The catalogue", lambda folder: copies_of_the_catalogue(folder, 1), rounds),
        ("Ten times the catalogue", lambda folder: copies_of_the_catalogue(folder, 10), 1),
    ]
    head = ["", "`pgcase run`", "The library", "`cargo test`", "`cargo nextest run`", "From an edit to its test"]
    table("Through each interface (seconds)", head, (row(rig, *each) for each in inputs))
