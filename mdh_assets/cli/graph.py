"""`mdh lineage` and `impact`: where a version came from, and what depends on it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

import click

from mdh_assets.cli import completion, output
from mdh_assets.hub import Hub
from mdh_assets.hub.lineage.graph import Lineage

_BRANCHES = 20


@click.command()
@completion.argument("ref")
@click.option("--mermaid", is_flag=True, help="Print a Mermaid flowchart.")
@output.json_option
def lineage(ref: str, mermaid: bool, as_json: bool) -> None:
    """Show a version's sources and consumers, or the rows and sources behind a model.

    Example: mdh lineage churn:7
    """
    graph = Hub().lineage(ref)
    if as_json:
        return output.as_json(graph)
    if mermaid:
        return output.say(graph.mermaid())
    output.say(_describe(graph, graph.root))
    for title, edges in (("made from", [edge[::-1] for edge in graph.edges]), ("used by", graph.edges)):
        children = defaultdict(list)
        for parent, child in edges:
            children[parent].append(child)
        if children[graph.root]:
            output.say("\n".join([f"{title}:", *_tree(graph, children, graph.root, "", set())]))
    return None


def _tree(graph: Lineage, children: Mapping[str, list[str]], node: str, indent: str, seen: set[str]) -> Iterator[str]:
    below = children[node]
    for position, child in enumerate(below[:_BRANCHES], 1):
        last, again = position == len(below), child in seen and bool(children[child])
        yield f"{indent}{'└─' if last else '├─'} {_describe(graph, child)}{' (see above)' * again}"
        seen.add(child)
        if not again:
            yield from _tree(graph, children, child, indent + ("   " if last else "│  "), seen)
    if len(below) > _BRANCHES:
        yield f"{indent}└─ and {len(below) - _BRANCHES:,} more; --json has them all"


def _describe(graph: Lineage, node: str) -> str:
    facts = graph.nodes[node]
    details = [] if facts["kind"] == "version" else [facts["kind"]]
    details += [f"{facts['rows']:,} rows"] if "rows" in facts else []
    details += [f"sha256 {facts['sha256'][:12]}"] if facts.get("sha256") else []
    return f"{facts['name']} ({', '.join(details)})"


@click.command()
@completion.argument("ref")
@click.option("--column", help="Only ask about this column.")
@output.json_option
def impact(ref: str, column: str | None, as_json: bool) -> None:
    """List the datasets and models that depend on a dataset or, with '@', on one version.

    Example: mdh impact feedback@1.3
    """
    effects = Hub().impact(ref, column=column)
    if as_json:
        return output.as_json(effects)
    if not effects:
        return output.say(f"Nothing that this hub knows of has read {ref}. Readers without used_by= leave no record.")
    rows = []
    for effect in effects:
        versions = effect.versions
        spelt = ", ".join(versions) if len(versions) < 4 else f"{len(versions):,}, {versions[0]} to {versions[-1]}"
        rows.append([effect.kind, effect.name, effect.certainty, "yes" * effect.includes_latest, spelt])
    return output.table(["kind", "name", "effect", "its latest", "versions"], rows)
