"""A pipeline as three Dagster assets and their checks. They share one op, so frames pass in memory."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from mdh_assets.core import functions
from mdh_assets.core.errors import MdhError
from mdh_assets.core.records import SOURCE_CHECK, UNPARTITIONED, CheckResult
from mdh_assets.core.refs import STAGES, Stage
from mdh_assets.hub import Hub
from mdh_assets.orchestration import dagster_internals, reporting
from mdh_assets.orchestration.io_manager import IO_MANAGER_KEY, hub_of
from mdh_assets.pipeline.declaration import Pipeline
from mdh_assets.pipeline.runner import Runner
from mdh_assets.profiling import loggable
from mdh_assets.publishing import publisher

FORCE_TAG, MESSAGE_TAG, TOKEN_TAG = "mdh/force", "mdh/message", "mdh/token"
FIRST_RETRY_SECONDS = 5
_PIPELINE = "_mdh_pipeline"


def asset_key(name: str, stage: Stage) -> dg.AssetKey:
    return dg.AssetKey([name, stage])


def pipeline_of(assets: Any) -> Pipeline | None:
    """Return the pipeline behind one of the assets of a `Definitions`, or None if the asset is not ours."""
    return getattr(dagster_internals.function_of(assets), _PIPELINE, None)


def assets_of(pipeline: Pipeline, others: Mapping[str, Pipeline]) -> dg.AssetsDefinition:
    def compute(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield from _materialize(pipeline, context)

    compute.__annotations__.pop("return")
    setattr(compute, _PIPELINE, pipeline)
    return dg.multi_asset(
        name=f"{functions.identifier(pipeline.name)}_stages",
        specs=list(_specs(pipeline, others)),
        check_specs=list(_check_specs(pipeline)),
        can_subset=True,
        required_resource_keys={IO_MANAGER_KEY},
    )(compute)


def _check_specs(pipeline: Pipeline) -> Iterator[dg.AssetCheckSpec]:
    checks = [
        (SOURCE_CHECK, "The source has the same columns as last time.", False),
        ("contract", "The columns meet the Pandera contract, and few enough rows break its rules.", True),
        *((gate.name, gate.description, gate.blocking) for gate in pipeline.spec.gates),
        ("fits_history", "The rows were not rolled back, and have the column types of the other partitions.", True),
    ]
    for name, description, blocking in checks:
        yield dg.AssetCheckSpec(name, asset=_checked(pipeline, name), description=description, blocking=blocking)


def _checked(pipeline: Pipeline, check: str) -> dg.AssetKey:
    return asset_key(pipeline.name, "raw" if check == SOURCE_CHECK else "validated")


def _specs(pipeline: Pipeline, others: Mapping[str, Pipeline]) -> Iterator[dg.AssetSpec]:
    steps = ", ".join(functions.name_of(step) for step in pipeline.spec.steps)
    card = dict(pipeline.spec.declared.get("card", {}))
    descriptions = {
        "raw": f"What arrived from `{pipeline.source.describe()}`.",
        "cleaned": f"Typed by the contract, then `{steps}`." if steps else "Typed by the contract.",
        "validated": card.pop("description", "The rows that meet the contract, published only if every gate passes."),
    }
    owner = card.get("owner", "")
    upstream = list(_inputs(pipeline, others))
    for stage in STAGES:
        key = asset_key(pipeline.name, stage)
        yield dg.AssetSpec(
            key,
            deps=upstream,
            description=descriptions[stage],
            group_name=functions.identifier(pipeline.name),
            kinds={"parquet"},
            tags=dict.fromkeys(pipeline.spec.declared.get("tags", ()), ""),
            # Dagster takes only these two kinds of owner. Any other is in the metadata.
            owners=[owner] if re.fullmatch(r"team:\w+|[\w.+-]+@[\w-]+(\.[\w-]+)+", owner, re.ASCII) else None,
            metadata=card if stage == "validated" else None,
            skippable=True,
            freshness_policy=dg.FreshnessPolicy.time_window(pipeline.max_age)
            if pipeline.max_age and stage == "validated"
            else None,
            partitions_def=pipeline.partitions,
        ).with_io_manager_key(IO_MANAGER_KEY)
        upstream = [dg.AssetDep(key)]


def _inputs(pipeline: Pipeline, others: Mapping[str, Pipeline]) -> Iterator[dg.AssetDep]:
    """Yield the dependencies on other datasets. An input that is partitioned in another way is read whole."""
    own = pipeline.spec.partitioning.recorded
    for key, name in {wanted.asset: wanted.ref.name for wanted in pipeline.source.inputs.values()}.items():
        theirs = others[name].spec.partitioning.recorded if name in others else None
        yield dg.AssetDep(
            dg.AssetKey(key), partition_mapping=dg.AllPartitionMapping() if theirs not in (None, own) else None
        )


def _materialize(pipeline: Pipeline, context: dg.AssetExecutionContext) -> Iterator[Any]:
    hub = hub_of(context)
    selected = [stage for stage in STAGES if asset_key(pipeline.name, stage) in context.selected_asset_keys]
    tags = context.run.tags
    partition = context.partition_key if pipeline.partitions and context.has_partition_key else UNPARTITIONED
    spec = pipeline.spec.attempt(
        partition,
        run_id=context.run.run_id,
        message=tags.get(MESSAGE_TAG),
        force=tags.get(FORCE_TAG) == "true",
        token=tags.get(TOKEN_TAG),
    )
    wanted = {key.name for key in context.selected_asset_check_keys}
    runner, failure, has_waited = None, None, False
    made: list[dg.MaterializeResult[Any]] = []
    checks: list[CheckResult] = []
    try:
        runner = Runner(pipeline.spec, hub.storage, spec)
        if selected:
            runner.run(selected)
        if SOURCE_CHECK in wanted and "raw" not in selected:
            checks.append(runner.stored.source_check())
        if wanted - {SOURCE_CHECK} and "validated" not in selected:
            checks += runner.check_stored().checks
            publisher.refuse_unless_passed(spec, checks)
    except MdhError as error:
        failure, has_waited = reporting.failure(error, pipeline.name), error.has_waited
    except (dg.Failure, dg.RetryRequested):
        raise
    except BaseException as error:
        if not functions.is_failure(error):
            raise
        # The text of any other error may quote a cell. The attempt has recorded it.
        unexpected = MdhError(f"{spec} {functions.describe_failure(error)}.", str(error))
        failure = reporting.failure(unexpected, pipeline.name)
    if failure and failure.allow_retries and not has_waited and context.retry_number < pipeline.retries:
        context.log.warning(f"{failure.description} Trying again.")
        raise dg.RetryRequested(pipeline.retries, FIRST_RETRY_SECONDS * 4**context.retry_number)

    if runner and runner.attempt:
        checks += runner.attempt.checks
        try:
            made += (
                dg.MaterializeResult(
                    asset_key=asset_key(pipeline.name, stage),
                    value=result.version,
                    data_version=dg.DataVersion(result.content.digest),
                    metadata=_metadata(hub, pipeline, runner.attempt, result, runner.column_sources),
                )
                for stage, result in runner.attempt.results.items()
            )
        except MdhError as error:
            failure = failure or reporting.failure(error, pipeline.name)
    # Outputs go first: a check that came before its asset would attach to the previous materialization.
    yield from made
    for check in checks:
        if check.name in wanted:
            yield reporting.of_check(dg.AssetCheckKey(_checked(pipeline, check.name), check.name), check)
    if failure:
        raise failure


def _metadata(
    hub: Hub,
    pipeline: Pipeline,
    attempt: publisher.Publisher,
    result: publisher.StageResult,
    column_sources: Mapping[str, str],
) -> dict[str, Any]:
    version = result.version
    declared = {*pipeline.spec.contract.names, *loggable.written_in(pipeline.spec.steps)}
    metadata = reporting.of_result(hub, result, bool(attempt.spec.partition), declared)
    schema = metadata["dagster/column_schema"]
    if version.stage == "raw":
        return metadata | reporting.of_origins(attempt.origins)
    if result.counts:
        metadata |= reporting.of_counts(result.counts)
    if version.stage == "cleaned":
        return metadata | reporting.column_lineage(asset_key(version.name, "raw"), column_sources, schema)
    if attempt.spec.partition:
        metadata["partitions_failing"] = len(hub.failures(version.name))
    same = {column.name: column.name for column in hub.columns(version)}
    return metadata | reporting.column_lineage(asset_key(version.name, "cleaned"), same, schema)
