"""The commands that change or check a hub without bringing in new data."""

from __future__ import annotations

import sys
from datetime import timedelta

import click

from mdh_assets.cli import completion, output
from mdh_assets.hub import Hub


@click.command()
@completion.argument("ref")
@click.argument("name", metavar="TAG")
@output.json_option
def tag(ref: str, name: str, as_json: bool) -> None:
    """Give a version a tag, or move the tag to it.

    Example: mdh tag feedback@1.4 prod
    """
    version = Hub().tag(ref, name)
    if as_json:
        output.as_json(version)
    else:
        output.say(f"{version.ref} is tagged {name}")


@click.command()
@completion.argument("ref")
@click.option("--message", help="Why it is rolled back.")
@output.json_option
def rollback(ref: str, message: str | None, as_json: bool) -> None:
    """Make an earlier version's rows the latest again, as a new version.

    Runs that yield the rows which were rolled back are then refused, unless forced.

    Example: mdh rollback feedback@1.3
    """
    hub = Hub()
    target = hub.version(ref)
    version = hub.rollback(ref, message=message)
    if as_json:
        output.as_json(version)
    else:
        output.say(f"The latest version is {version.ref}, with the {version.rows:,} rows of {target.label}")


@click.command()
@output.json_option
def verify(as_json: bool) -> None:
    """Read every part and check it against the catalog. Exits 1 if any is damaged.

    Example: mdh verify --json
    """
    with output.progress("verifying"):
        findings = Hub().verify()
    if as_json:
        output.as_json(findings)
    else:
        for damage in findings.damage:
            output.say(f"{damage.place}: {damage.fault}\n  touches {output.some(damage.versions) or 'no version'}")
        for name in findings.unfinished_erasures:
            output.say(f"An erasure in {name} is unfinished. Run its `mdh erase` again.")
        output.say(f"{findings.parts:,} parts checked, {len(findings.damage):,} faults found")
    sys.exit(1 if findings.damage else 0)


@click.command()
@click.option("--keep", type=click.IntRange(1), default=10, show_default=True, help="Versions to keep of each stage.")
@click.option(
    "--keep-days",
    type=click.FloatRange(0, 1e5),
    default=30,
    show_default=True,
    help="Also keep every version younger than this.",
)
@click.option(
    "--grace-minutes",
    type=click.FloatRange(0, 1e6),
    default=60,
    show_default=True,
    help="How long expired files stay, so that readers can finish.",
)
@click.option("--apply", is_flag=True, help="Do it. Without this, only say what would be done.")
@output.json_option
def gc(keep: int, keep_days: float, grace_minutes: float, apply: bool, as_json: bool) -> None:
    """Expire the rows of old versions. Latest, tagged and used versions are kept, with their inputs.

    Example: mdh gc --keep 5 --keep-days 7 --apply
    """
    with output.progress("cleaning up"):
        done = Hub().gc(keep=keep, keep_for=timedelta(keep_days), grace=timedelta(minutes=grace_minutes), apply=apply)
    if as_json:
        return output.as_json(done)
    output.say(f"{'Expired' if apply else 'Would expire'} {len(done.expired):,} versions. {output.some(done.expired)}")
    output.say(f"{'Freed' if apply else 'Would free'} {done.freed_bytes / 1e6:,.1f} MB.")
    if done.waiting_bytes:
        output.say(f"{done.waiting_bytes / 1e6:,.1f} MB more may still be in use, and is left to a later `mdh gc`.")
    return None if apply else output.say("Nothing was changed. Add --apply to do it.")


@click.command()
@click.option("--apply", is_flag=True, help="Do it. Without this, only say what would be done.")
@output.json_option
def recover(apply: bool, as_json: bool) -> None:
    """Rebuild a catalog that was lost or put back from its store's journal, or accept a store that has moved.

    Example: mdh recover --apply
    """
    hub = Hub()
    with output.progress("reading the store's journal"):
        done = hub.recover(apply=apply)
    if as_json:
        return output.as_json(done)
    catalog, verb = f"The catalog at {hub.storage.catalog.place}", "was" if apply else "would be"
    if done.action == "none":
        output.say(f"{catalog} and the store at {done.store} belong together, and need no recovery.")
    elif done.action == "adopt":
        output.say(f"{catalog} {verb} given {done.store} as its store.")
    else:
        output.say(
            f"{catalog} {verb} rebuilt from the store at {done.store}. No other catalog can then use that store."
        )
        output.say(f"It gains {len(done.recovered):,} versions and erasures. {output.some(done.recovered[::-1])}")
    if done.missing_parts:
        output.say(f"{done.missing_parts:,} parts are missing from the store. `mdh verify` names their versions.")
    if done.unknown_files:
        output.say(f"{len(done.unknown_files):,} files belong to no version, and `mdh gc --apply` will delete them.")
        output.say("If they come from a backup, they may hold people who were erased since.")
    if done.left_behind:
        output.say(f"The earlier store is still at {done.left_behind}. No erasure will reach it, so delete it.")
    return None if apply or done.action == "none" else output.say("Nothing was changed. Add --apply to do it.")


@click.command()
@click.argument("folder", required=False)
@click.option("--catalog-url", envvar="MDH_COPY_CATALOG_URL", help="The copy's catalog; or MDH_COPY_CATALOG_URL.")
@click.option("--store-url", help="The copy's store, such as s3://bucket/hub.")
@output.json_option
def copy(folder: str | None, catalog_url: str | None, store_url: str | None, as_json: bool) -> None:
    """Copy this hub to a folder, or to another catalog and store. Run it again to resume or to update.

    Example: mdh copy /backups/hub
    """
    if not (folder or (catalog_url and store_url)):
        raise click.UsageError("Give a FOLDER, or both --catalog-url and --store-url.")
    destination = Hub(folder or ".", catalog_url=catalog_url, store_url=store_url)
    with output.progress("copying"):
        done = Hub().copy(destination)
    if as_json:
        return output.as_json(done)
    return output.say(
        f"{done.versions:,} versions are at {destination.storage.catalog.place}; {done.parts:,} parts copied"
    )
