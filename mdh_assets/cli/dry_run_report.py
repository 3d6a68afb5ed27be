"""`mdh run --dry-run`: verdicts for people, and as JUnit XML and Markdown for CI."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from mdh_assets.cli import output
from mdh_assets.core import functions
from mdh_assets.core.errors import MdhError
from mdh_assets.core.records import CheckResult, Counts
from mdh_assets.hub import Hub

if TYPE_CHECKING:
    from mdh_assets.pipeline.declaration import Pipeline


@dataclass(frozen=True)
class Result:
    name: str
    partition: str | None
    status: str
    label: str | None
    counts: Counts | None
    checks: Sequence[CheckResult]

    @property
    def title(self) -> str:
        return f"{self.name} [{self.partition}]" if self.partition else self.name

    @property
    def verdict(self) -> str:
        words = {"published": f"would be published as {self.label}", "unchanged": f"would stay at {self.label}"}
        return words.get(self.status, "would be rejected" if self.status == "rejected" else "would fail")


def run(
    hub: Hub,
    plan: Sequence[tuple[Pipeline, str]],
    force: bool,
    as_json: bool,
    junit: Path | None,
    markdown: Path | None,
) -> int:
    results = []
    for pipeline, key in plan:
        with output.progress(f"{pipeline.name}: starting"), redirect_stdout(sys.stderr):
            results.append(result := _try(hub, pipeline, key, force))
        if not as_json:
            output.say(f"{result.title} {result.verdict}" + (f": {result.counts}" if result.counts else ""))
            for check in (check for check in result.checks if not check.passed):
                output.say(f"  {check.result}, {check.name}: {check.summary} {check.private}".rstrip())
    if as_json:
        output.as_json(results)
    for path, render in ((junit, _junit), (markdown, _markdown)):
        if path:
            output.write(path, render(results))
    return max({"rejected": 1, "failed": 2}.get(result.status, 0) for result in results) if results else 0


def _try(hub: Hub, pipeline: Pipeline, key: str, force: bool) -> Result:
    try:
        with functions.calling(pipeline.name):
            found = pipeline.dry_run(hub, partition=key, force=force)
    except MdhError as error:
        failure = CheckResult("run", False, error.public, private=error.private)
        return Result(pipeline.name, key or None, "failed", None, None, [failure])
    status = "rejected" if found.label is None else "published" if found.is_new else "unchanged"
    return Result(pipeline.name, key or None, status, found.label, found.counts, found.checks)


def _junit(results: Sequence[Result]) -> str:
    suites = ElementTree.Element("testsuites")
    for result in results:
        title, failures = output.printable(result.title), sum(check.blocks for check in result.checks)
        suite = ElementTree.SubElement(
            suites, "testsuite", name=title, tests=str(len(result.checks)), failures=str(failures)
        )
        for check in result.checks:
            case = ElementTree.SubElement(suite, "testcase", classname=title, name=output.printable(check.name))
            if check.blocks:
                ElementTree.SubElement(case, "failure", message=output.printable(check.summary))
            else:
                ElementTree.SubElement(case, "system-out").text = output.printable(f"{check.result}: {check.summary}")
    return ElementTree.tostring(suites, encoding="unicode", xml_declaration=True)


def _markdown(results: Sequence[Result]) -> str:
    def text(words: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~!$@#])", r"\\\1", " ".join(output.printable(words).split()))

    lines = []
    for result in results:
        lines += [
            f"### {text(result.title)} {result.verdict}",
            "",
            *([str(result.counts), ""] if result.counts else []),
        ]
        lines += ["| Check | Result | Detail |", "|---|---|---|"]
        lines += [*(f"| {text(check.name)} | {check.result} | {text(check.summary)} |" for check in result.checks), ""]
    return "\n".join(lines)
