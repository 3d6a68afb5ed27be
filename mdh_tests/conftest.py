import json
import os

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

import mdh_assets as mdh
from mdh_assets.cli import main
from mdh_tests.fixtures.databases import url  # noqa: F401
from mdh_tests.fixtures.inboxes import mailbox, webhook  # noqa: F401
from mdh_tests.fixtures.postgres import postgres, postgres_url  # noqa: F401
from mdh_tests.fixtures.s3 import either_hub, s3_server, s3_url, team_hub  # noqa: F401

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test works in an empty folder, with none of the developer's settings."""
    for name in [name for name in os.environ if name.startswith(("MDH_", "DAGSTER_", "AWS_", "OPENLINEAGE"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("DAGSTER_DG_UPDATE_CHECK_ENABLED", "0")
    monkeypatch.setenv("MDH_HOME", str(tmp_path / ".mdh"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.fixture
def hub(request):
    for backend in {"either_hub", "team_hub"} & set(request.fixturenames):
        request.getfixturevalue(backend)
    return mdh.Hub()


@pytest.fixture
def cli():
    def invoke(*arguments, status=0):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return invoke
