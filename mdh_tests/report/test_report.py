"""The report in a real browser. Screenshots are left in the test's folder."""

from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import mdh_assets as mdh
from mdh_assets.examples import customer_feedback, samples
from mdh_tests.orchestration.test_ui import OFFLINE
from mdh_tests.support import from_frame, program, ratings

HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>$\\frac{'


def opened(file, check):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=OFFLINE)
        for name, width in (("desktop", 1200), ("phone", 390)):
            page, requests = browser.new_page(viewport={"width": width, "height": 800}), []
            page.on("request", lambda request, seen=requests: seen.append(request.url))
            page.goto(Path(file).absolute().as_uri())
            page.screenshot(path=f"{name}.png", full_page=True)
            assert len([url for url in requests if not url.startswith("data:")]) == 1
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            check(page)
        browser.close()


@pytest.mark.slow
def test_the_report_tells_the_story(cli, hub):
    pipeline = customer_feedback.pipeline("feedback.csv")
    for rows in (400, 450, 520, 800):
        frame = samples.feedback(rows)
        frame.loc[520:, "sentiment_score"] = "-0.9"
        frame.to_csv("feedback.csv", index=False)
        hub.read(pipeline.run(), used_by=f"churn:{rows // 400}")
    frame.assign(timestamp=frame["timestamp"].mask(frame.index > 700, "soon")).to_csv("feedback.csv", index=False)
    with pytest.raises(mdh.Rejected):
        pipeline.run()
    cli("report", "customer_feedback")

    def check(page):
        text = page.inner_text("body")
        for expected in (
            "Newer data was not published",
            "What the customer wrote",
            "timestamp: not a valid",
            "280 added",
        ):
            assert expected in text
        assert page.locator("img").count() >= 5

    opened("customer_feedback.report.html", check)


@pytest.mark.slow
def test_hostile_text_stays_text(cli):
    for rows in (20, 30):
        frame = pd.DataFrame({HOSTILE: [HOSTILE, "日本語"] * rows})
        from_frame(frame, "t", schema=None, card={"description": HOSTILE}).run(message=HOSTILE)
    cli("report", "t")

    def check(page):
        assert page.title() == "t@0.2"
        assert page.inner_text("body").count(HOSTILE) >= 4
        assert page.locator("script, img[src=x]").count() == 0

    opened("t.report.html", check)


@pytest.mark.parametrize("options", [{}, {"only_meta": True}])
def test_reports_of_odd_datasets_and_without_rows(cli, hub, options):
    hub.write("t", ratings().assign(nothing=None), **options)
    cli("report", "t")
    hub.write("t", ratings(1).assign(note="a private cell", tags=[["x"]]), **options)
    cli("report", "t", "--no-rows", "-o", "shared.html")
    assert "Changes since 0.1" in Path("shared.html").read_text()
    assert "a private cell" not in Path("shared.html").read_text()
