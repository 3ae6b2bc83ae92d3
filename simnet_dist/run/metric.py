"""The stage that fits the clusters' distance, ahead of the matrix that stores it."""

from simnet_dist.cluster.learning import given_columns, inherit_metric, learn_metric
from simnet_dist.cluster.like import EarlierRun
from simnet_dist.cluster.options import ClusterOptions
from simnet_dist.cluster.stage import LEARNED
from simnet_dist.method.cost import Shape, Work
from simnet_dist.method.options import RunOptions
from simnet_dist.method.results import write_schema
from simnet_dist.method.stage import ByStage, Metrics, Parameters, Stage, StageContext
from simnet_dist.store import files


def fit_metric(context: StageContext) -> Metrics:
    """Leave the distance as a schema in the work folder, beside the k and medoids found with it."""
    config, executor = context.config, context.executor
    options, table = config.section(ClusterOptions), context.table_with("expected")
    given = given_columns(table.schema, config.read.weights, config.read.scales)
    run = EarlierRun.open(config) if options.like else None
    if run is None or not run.shares_columns(table.schema) or table.schema.learned:
        learned = learn_metric(table, given, options, context.seed, executor)
    elif run.model.schema and run.model.learned:
        learned = inherit_metric(table, run.model.schema, run.model.learned, given, executor)
    else:  # the earlier run had its weights as given
        learned = None
    write_schema(context.work_url, learned.schema if learned else table.schema)
    found = learned and {name: value for name, value in vars(learned).items() if name != "schema"}
    files.write_json(files.join(context.work_url, LEARNED), {"learned": found})
    return {}


def _work(shape: Shape, config: RunOptions) -> Work:
    options = config.section(ClusterOptions)
    return Work(1, seconds=options.effort * (2 if isinstance(options.k, str) else 0.5))


def _parameters(config: RunOptions, earlier: ByStage) -> Parameters:
    options = config.section(ClusterOptions)
    like = EarlierRun.open(config).checksum if options.like else None
    own = options.model_dump(mode="json", include={"k", "effort", "min_coverage"})
    return own | {"seed": config.seed, "like": like}


STAGE = Stage(
    fit_metric,
    _work,
    _parameters,
    prepares_rows=True,
    is_wanted=lambda config: config.section(ClusterOptions).fits_metric,
)
