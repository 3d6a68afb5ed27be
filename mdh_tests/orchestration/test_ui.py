"""The Dagster UI in a real browser, served by `mdh ui`. Screenshots are left in the test's folder."""

import urllib.request
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from mdh_assets.examples import samples
from mdh_tests.support import BIN, background, command, eventually, free_port, program

pytestmark = pytest.mark.slow

DEFINITIONS = """
import mdh_assets as mdh
from mdh_assets.examples import customer_feedback

defs = mdh.definitions(customer_feedback.pipeline("feedback.csv"))
"""
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture
def page():
    Path("definitions.py").write_text(DEFINITIONS)
    url = f"http://127.0.0.1:{free_port()}"
    serve = [BIN / "mdh", "ui", "--port", url.rpartition(":")[2]]
    chromium = program("chromium")
    with background(serve, "ui.log"), sync_playwright() as playwright:
        eventually(lambda: urllib.request.urlopen(f"{url}/server_info").close() is None)
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        expect.set_options(timeout=60_000)
        yield browser.new_page(base_url=url, viewport={"width": 1500, "height": 1000})
        browser.close()


def test_materialize_in_the_ui_and_see_checks_and_metadata(page, hub):
    samples.feedback().to_csv("feedback.csv", index=False)
    page.goto("/asset-groups/")
    expect(page.get_by_text("validated", exact=True).first).to_be_visible()
    page.get_by_role("button", name="Materialize all").click()
    eventually(lambda: hub.version("customer_feedback").rows == 396)
    expect(page.get_by_text("Materialized", exact=True)).to_have_count(3)
    page.screenshot(path="graph.png")

    page.goto("/assets/customer_feedback/validated")
    for shown in ("customer_feedback@0.1", "rows_rejected", "What the customer wrote"):
        expect(page.get_by_text(shown).first).to_be_visible()
    page.screenshot(path="metadata.png")

    for rows in (600, 900):
        frame = samples.feedback(rows)
        frame.loc[600:, "sentiment_score"] = "-0.9"
        frame.to_csv("feedback.csv", index=False)
        assert command("mdh", "run").returncode == 0
    page.reload()
    page.get_by_role("button", name="Plots").click()
    expect(page.get_by_text("sentiment_score.mean").first).to_be_visible()
    page.get_by_text("sentiment_score.mean").first.scroll_into_view_if_needed()
    page.screenshot(path="plots.png")

    frame.assign(sentiment_score=frame["feedback_id"].astype(int) % 10).to_csv("feedback.csv", index=False)
    assert command("mdh", "run").returncode == 1
    page.goto("/assets/customer_feedback/validated?view=checks&checkDetail=contract")
    expect(page.get_by_text("sentiment_score: less_than_or_equal_to(1)").first).to_be_visible()
    page.screenshot(path="checks.png")
    assert hub.version("customer_feedback").label == "0.3"
