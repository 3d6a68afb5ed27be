"""An old failed training is re-executed on a stored Dagster instance, as the UI's button does it."""

import os
import sys
from pathlib import Path

import dagster as dg
import pytest

import mdh_assets as mdh
from mdh_tests.orchestration.sensors.test_sensors import Ticker
from mdh_tests.support import ratings

SENSOR = "churn_retrain_sensor"
SCRIPT = "import os, sys; print(sys.argv[1], file=open('tries', 'a')); sys.exit(os.path.exists('broken'))"


def train(ref):
    with Path("tries").open("a") as file:
        print(ref, file=file)
    assert not Path("broken").exists()


@dg.op
def fit(context):
    train(context.run.tags["mdh/ref"])


@dg.job(executor_def=dg.in_process_executor)
def own_job():
    fit()


def declared():
    action = {
        "function": train,
        "command": mdh.Command([sys.executable, "-c", SCRIPT]),
        "webhook": mdh.Webhook(os.environ["TRAINER_URL"]),
        "job": own_job,
    }[os.environ["TRAINER"]]
    return mdh.Retrain("churn", on="t", action=action, min_new_rows=1, poll_seconds=0)


def job():
    defs = mdh.definitions(declared())
    return defs.get_repository_def().get_job(defs.resolve_sensor_def(SENSOR).job_name)


@pytest.mark.parametrize("action", ["function", "command", "webhook", "job"])
def test_re_executing_an_old_training_changes_no_model(hub, webhook, monkeypatch, action):
    monkeypatch.setenv("TRAINER", action)
    monkeypatch.setenv("TRAINER_URL", webhook.url)
    webhook.answer = lambda _: 500 if Path("broken").exists() else 200
    with dg.instance_for_test() as instance, Ticker(declared()) as ticker:
        ticker.instance.dispose()
        ticker.instance = instance

        def launch():
            (request,) = ticker.tick(SENSOR, launch=False).run_requests
            return dg.execute_job(dg.reconstructable(job), instance, tags=request.tags)

        hub.write("t", ratings(1))
        Path("broken").touch()
        failed = launch()
        Path("broken").unlink()
        hub.write("t", ratings(2))
        assert not failed.success and launch().success
        ticker.tick(SENSOR)
        options = dg.ReexecutionOptions(parent_run_id=failed.run_id)
        tags = {name: value for name, value in failed.dagster_run.tags.items() if name.startswith("mdh/")}
        again = dg.execute_job(dg.reconstructable(job), instance, tags=tags, reexecution_options=options)
        assert "churn:2 was trained on t@0.2" in ticker.tick(SENSOR).skip_message
    tries = [post.body["ref"] for post in webhook.posts] or Path("tries").read_text().split()
    statuses = {decision["model"]: decision["status"] for decision in hub.retrains("t")}
    if action == "job":
        assert (tries, tags["mdh/model"]) == (["t@0.1", "t@0.2", "t@0.1"], "churn:1")
        assert statuses == {"churn:1": "succeeded", "churn:2": "succeeded"}
    else:
        assert (tries, statuses) == (["t@0.1", "t@0.2"], {"churn:1": "failed", "churn:2": "succeeded"})
        assert (
            "churn:2 on t@0.2 has taken its place" in again.get_step_failure_events()[0].step_failure_data.error.message
        )
    assert [hub.lineage(f"churn:{n}").edges for n in (1, 2)] == [[(f"t@0.{n}", f"consumer churn:{n}")] for n in (1, 2)]
