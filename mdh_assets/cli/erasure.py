"""`mdh erase`: removes one person's rows from all history."""

from __future__ import annotations

import click

from mdh_assets.cli import completion, output
from mdh_assets.hub import Hub


@click.command()
@completion.argument("name")
@click.option("--column", required=True, help="The column that identifies the person.")
@click.option("--value", required=True, help="The person's value in that column.")
@click.option("--apply", is_flag=True, help="Do it. Without this, only show the plan.")
@output.json_option
def erase(name: str, column: str, value: str, apply: bool, as_json: bool) -> None:
    """Remove one person's rows from all history of a dataset and of those derived from it. This cannot be undone.

    Example: mdh erase orders --column customer_id --value 17850 --apply
    """
    with output.progress("looking for the rows"):
        done = Hub().erase(name, column, value, apply=apply)
    if as_json:
        return output.as_json(done)
    output.table(["where", "rows, at most, in one version or partition"], done.rows.items())
    output.say(f"{len(done.amended):,} versions {'were' if apply else 'would be'} amended. {output.some(done.amended)}")
    if done.models:
        output.say(f"Trained on these rows: {', '.join(done.models)}")
    if done.similar:
        output.say(
            f"Left, as they may be someone else's: {', '.join(map(repr, done.similar))}. Erase those that are not."
        )
    if done.not_cleared:
        output.say(
            f"Not cleared, as the column {column!r} is missing or has other values: {', '.join(done.not_cleared)}"
        )
    return None if apply else output.say("Nothing was changed. Add --apply to do it.")
