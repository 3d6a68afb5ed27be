"""The services of deploy/compose.yaml as plain processes on loopback, with the commands and settings of its files."""

import json
import os
import re
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import requests
import sqlalchemy as sa
import yaml

import mdh_assets as mdh
from mdh_tests.fixtures import postgres
from mdh_tests.support import BIN, ROOT, background, eventually, free_port

pytestmark = pytest.mark.slow

DEPLOY = ROOT / "deploy"
MARKER = "planted7f3a"
PASSWORD = f"{MARKER}@/:?#%41 &$+"


class Stack:
    """Does what Compose would. Only addresses and the paths of volumes are changed."""

    def __init__(self, exits, server_url, **settings):
        self.exits, self.folder = exits, Path.cwd()
        self.port = free_port()
        self.database = sa.make_url(server_url).set(password=PASSWORD)
        self.changes = {
            "0.0.0.0": "127.0.0.1",
            "host: code": "host: 127.0.0.1",
            "postgres:5432": f"127.0.0.1:{self.database.port}",
            "hostname: postgres": "hostname: 127.0.0.1",
            "port: 5432": f"port: {self.database.port}",
            "3000": str(self.port),
            "4000": str(free_port()),
            "/data": str(self.folder / "data"),
        }
        self.settings = {"POSTGRES_PASSWORD": PASSWORD, **settings}
        self.services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]

        given = self.environment("postgres")
        assert given["POSTGRES_USER"] == self.database.username
        postgres.execute(server_url, f"CREATE DATABASE {given['POSTGRES_DB']}")
        postgres.execute(server_url, (DEPLOY / "init.sql").read_text())
        postgres.execute(server_url, "ALTER ROLE CURRENT_USER PASSWORD :it", {"it": given["POSTGRES_PASSWORD"]})

    def local(self, text):
        text = re.sub("|".join(map(re.escape, self.changes)), lambda found: self.changes[found[0]], text)
        return re.sub(r"\$\{(\w+)(?::-(.*?)|:\?.*?)\}", lambda found: self.settings.get(found[1], found[2]), text)

    def environment(self, name):
        given = self.services[name]["environment"]
        own = {key: self.local(value) for key, value in given.items() if value is not None}
        return os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | own

    def mount(self, name):
        """Puts the service's files in place, and returns how to start a process in it."""
        service, folders = self.services[name], {}
        for volume in service["volumes"]:
            source, target = self.local(volume).split(":")[:2]
            if (DEPLOY / source).is_file():
                Path(target).parent.mkdir(parents=True, exist_ok=True)
                if not Path(target).exists():
                    Path(target).write_text(self.local((DEPLOY / source).read_text()))
            folders[target] = DEPLOY / source
        return {"cwd": folders[service["working_dir"]], "env": self.environment(name)}

    def spawn(self, name, arguments, like, **settings):
        options = self.mount(like)
        options["env"] |= settings
        process = self.exits.enter_context(background(arguments, self.folder / f"{name}.log", **options))
        self.exits.callback(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL))
        return process

    def start(self, name):
        self.spawn(name, [self.local(word) for word in self.services[name]["command"]], like=name)

    def run(self, name, arguments, **settings):
        options = self.mount(name)
        options["env"] |= settings
        return subprocess.run(arguments, capture_output=True, text=True, check=False, timeout=120, **options)

    def healthy(self, name):
        of_image = json.loads(re.search(r"HEALTHCHECK.*?CMD (\[.*?\])", (ROOT / "Dockerfile").read_text(), re.S)[1])
        check = self.services[name]["healthcheck"]["test"][1:] if "healthcheck" in self.services[name] else of_image
        return self.run(name, [self.local(word) for word in check]).returncode == 0

    def up(self, *names):
        for name in names:
            self.start(name)
            eventually(lambda name=name: self.healthy(name))

    def url(self, database):
        return self.database.set(database=database).render_as_string(hide_password=False)

    def hub(self):
        return mdh.Hub(catalog_url=self.url("mdh"), store_url=self.environment("code")["MDH_STORE_URL"])

    def ask(self, query, **variables):
        body = {"query": query, "variables": variables}
        answer = requests.post(f"http://127.0.0.1:{self.port}/graphql", json=body, timeout=60).json()
        assert "errors" not in answer, answer
        return next(iter(answer["data"].values()))

    def statuses(self):
        return [status for (status,) in postgres.execute(self.url("dagster"), "SELECT status FROM runs")]

    def everything_written(self):
        """The text of every log, file and table."""
        texts = {str(path): path.read_text("latin-1") for path in self.folder.rglob("*") if path.is_file()}
        for database in ("mdh", "dagster"):
            url = self.url(database)
            for (table,) in postgres.execute(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
                rows = postgres.execute(url, f'SELECT CAST(t AS text) FROM "{table}" t')
                texts[f"{database}.{table}"] = "\n".join(row for (row,) in rows)
        return texts


@contextmanager
def deployed(**settings):
    with ExitStack() as exits:
        yield Stack(exits, exits.enter_context(postgres.server()), **settings)


def materialize(stack, name):
    selector = {
        "repositoryLocationName": "mdh_assets",
        "repositoryName": "__repository__",
        "jobName": "__ASSET_JOB",
        "assetSelection": [{"path": [name, stage]} for stage in ("raw", "cleaned", "validated")],
    }
    launch = "mutation($run: ExecutionParams!) { launchRun(executionParams: $run) { __typename } }"
    assert stack.ask(launch, run={"selector": selector}) == {"__typename": "LaunchRunSuccess"}


def test_only_the_ui_is_published_on_loopback_and_there_is_no_default_password():
    text = (DEPLOY / "compose.yaml").read_text()
    services = yaml.safe_load(text)["services"]
    published = [(name, port.split(":")[0]) for name, service in services.items() for port in service.get("ports", ())]
    assert published == [("webserver", "127.0.0.1")]
    assert set(re.findall(r"\$\{POSTGRES_PASSWORD(..)", text)) == {":?"}
    assert yaml.safe_load((DEPLOY / "dagster.yaml").read_text())["telemetry"] == {"enabled": False}


def test_no_service_has_a_setting_that_the_postgres_driver_would_offer_to_any_server():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    assert [name for service in services.values() for name in service["environment"] if name.startswith("PG")] == []


def test_a_run_from_the_ui_is_published_and_the_password_is_written_nowhere():
    with deployed() as stack:
        assert not stack.healthy("webserver")
        stack.up("code", "webserver")
        materialize(stack, "customer_feedback")
        assert stack.statuses() == ["QUEUED"]
        stack.start("daemon")
        eventually(lambda: {"SUCCESS", "FAILURE"} & set(stack.statuses()))
        assert set(stack.statuses()) == {"SUCCESS"}
        eventually(lambda: stack.healthy("daemon"))

        hub = stack.hub()
        assert len(hub.read("customer_feedback@0.1")) == hub.version("customer_feedback").rows >= 100
        assert all(Path(file).is_relative_to(stack.folder / "data") for file in hub.files("customer_feedback"))
        assert hub.verify().damage == []

        refused = [
            stack.run("code", ["mdh", "ls"], MDH_CATALOG_PASSWORD=f"{PASSWORD}wrong"),
            stack.run("code", ["mdh", "ls"], MDH_CATALOG_URL=stack.url("absent")),
        ]
        assert "password authentication failed" in refused[0].stderr
        assert '"absent" does not exist' in refused[1].stderr
        written = stack.everything_written() | {"errors": "".join(r.stdout + r.stderr for r in refused)}

    assert "ASSET_MATERIALIZATION" in written["dagster.event_logs"]
    assert "customer_feedback" in written["mdh.datasets"]
    # The marker is the same however the password is escaped.
    assert [place for place, text in written.items() if MARKER in text] == []
