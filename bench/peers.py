"""The same cases for each tool: a schema, a table, a row, a statement that fails with a code, and cleanup.

Each function writes its tool's files, and returns a function that runs them from no server to done and says whether
they passed. `codes` has the expected code of each case.
"""

import json
import os
import shutil

from rig import CORES, PGCASE, free_port, run

CODE, WRONG = "23505", "23502"
TABLE = "CREATE TABLE item (id int PRIMARY KEY)"
INSERT = "INSERT INTO item VALUES (1)"


def before(number):
    return [f"CREATE SCHEMA case_{number}", f"SET search_path = case_{number}, public", TABLE, INSERT]


def after(number):
    return f"DROP SCHEMA case_{number} CASCADE"


def statements(lines):
    return "".join(f"{line};\n" for line in lines)


def split(codes, files):
    """The numbered cases, dealt out over this many files."""
    numbered = list(enumerate(codes))
    return [numbered[start::files] for start in range(min(files, len(codes)))]


def manifests(folder, codes, per_manifest):
    for index, cases in enumerate(split(codes, -(-len(codes) // per_manifest))):
        own = cases[0][1]
        steps = lambda code: [{"sql": INSERT, "expect": {"error": {"sqlstate": code}}}]
        cases = [{"id": f"case_{number}", "setup": [TABLE, INSERT], "steps": steps(code)} for number, code in cases]
        (folder / f"m{index}.json").write_text(json.dumps({"schema": 1, "sqlstate": own, "cases": cases}, indent=2))


def pgcase_command(rig, name, codes, fresh, per_manifest, target="18"):
    folder = rig.folder(name)
    manifests(folder, codes, per_manifest)
    return [PGCASE, "run", folder, "--target", target, "--out", rig.out, *([] if fresh else ["--reuse-sessions"])]


def pgcase(rig, name, codes, fresh, per_manifest):
    command = pgcase_command(rig, name, codes, fresh, per_manifest)
    return lambda: run(command, check=False)


def pg_regress(rig, name, codes, fresh, cached, file_per_case):
    folder = rig.folder(name)
    for kind in ("sql", "expected"):
        (folder / kind).mkdir()
    files = split(codes, len(codes) if file_per_case else CORES)
    for index, cases in enumerate(files):
        script = expected = "\\set VERBOSITY sqlstate\n"
        for position, (number, code) in enumerate(cases):
            start = ("\\connect\n" if fresh else "DISCARD ALL;\n") if position else ""
            failing, rest = start + statements([*before(number), INSERT]), statements([after(number)])
            script += failing + rest
            expected += f"{failing}ERROR:  {code}\n{rest}NOTICE:  00000\n"
        (folder / f"sql/t{index}.sql").write_text(script)
        (folder / f"expected/t{index}.out").write_text(expected)
    (folder / "schedule").write_text("test: " + "\ntest: ".join(
        " ".join(f"t{index}" for index in range(start, min(start + 50, len(files)))) for start in range(0, len(files), 50)
    ) + "\n")
    program = rig.bin.parent / "lib/pgxs/src/test/regress/pg_regress"
    instance = rig.data / "regress"

    def work():
        held = rig.as_server(
            program, f"--bindir={rig.bin}", f"--inputdir={folder}", f"--expecteddir={folder}", f"--outputdir={folder}/out",
            f"--schedule={folder}/schedule", f"--temp-instance={instance}", f"--temp-config={rig.settings}",
            f"--port={free_port()}", f"--max-connections={2 * CORES}",
            env={"INITDB_TEMPLATE": str(rig.template)} if cached else {}, check=False,
        )
        shutil.rmtree(instance, ignore_errors=True)
        return held

    return work


def pgtap(rig, name, codes, fresh, cached, file_per_case):
    folder = rig.folder(name)
    for index, cases in enumerate(split(codes, len(codes) if file_per_case else CORES)):
        # pgTAP counts in its session, so the file prints its own plan and numbers, and cannot DISCARD ALL.
        script = f"\\echo 1..{len(cases)}\n"
        for position, (number, code) in enumerate(cases):
            script += "\\connect\n" if fresh and position else ""
            script += "SELECT * FROM no_plan();\n" if fresh or not position else ""
            check = f"SELECT regexp_replace(throws_ok('{INSERT}', '{code}'), 'ok [0-9]+', 'ok {position + 1}')"
            script += statements([*before(number), check, after(number)])
        (folder / f"t{index}.sql").write_text(script)
    files = sorted(folder.iterdir())

    def work():
        with rig.server(cached, pgtap=True) as port:
            connection = ["-h", "127.0.0.1", "-p", port, "-U", rig.role(), "-d", "postgres"]
            return run(["pg_prove", "-b", rig.bin / "psql", "-j", 2 * CORES, *connection, *files], check=False)

    return work


def sqllogictest(rig, name, codes, fresh, cached):
    folder = rig.folder(name)
    for index, cases in enumerate(split(codes, len(codes) if fresh else CORES)):
        records = []
        for number, code in cases:
            records += [f"statement ok\n{sql}\n" for sql in before(number)] + [f"statement error ({code})\n{INSERT}\n"]
            records += [f"statement ok\n{sql}\n" for sql in [after(number), *([] if fresh else ["DISCARD ALL"])]]
        (folder / f"p{index % CORES}_{index}.slt").write_text("\n".join(records))

    def work():
        # One process per core: its own --jobs would create a database for each file.
        with rig.server(cached) as port:
            command = [rig.tools / "bin/sqllogictest", "-h", "127.0.0.1", "-p", port, "-u", rig.role()]
            return run(*[[*command, f"{folder}/p{core}_*.slt"] for core in range(min(CORES, len(codes)))], check=False)

    return work


PYTEST = """
import os, psycopg, pytest

@pytest.fixture(scope={scope!r})
def session():
    with psycopg.connect(os.environ["URL"], autocommit=True, prepare_threshold=None) as connection:
        yield connection

@pytest.mark.parametrize("before, code, after", {cases!r})
def test_case(session, before, code, after):
    for sql in before:
        session.execute(sql)
    with pytest.raises(psycopg.Error) as raised:
        session.execute({insert!r})
    for sql in after:
        session.execute(sql)
    assert raised.value.sqlstate == code
"""


def pytest(rig, name, codes, fresh, cached):
    folder = rig.folder(name)
    for index, cases in enumerate(split(codes, CORES)):
        cases = [(before(number), code, [after(number), *([] if fresh else ["DISCARD ALL"])]) for number, code in cases]
        (folder / f"test_{index}.py").write_text(PYTEST.format(scope="function" if fresh else "session", cases=cases, insert=INSERT))
    files = sorted(folder.glob("*.py"))

    def work():
        # One process per core, which starts sooner than pytest-xdist does.
        with rig.server(cached) as port:
            env = {**os.environ, "URL": rig.url(port), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": ""}
            return run(*[[rig.tools / "venv/bin/pytest", "-q", "-p", "no:cacheprovider", file] for file in files], env=env, check=False)

    return work
