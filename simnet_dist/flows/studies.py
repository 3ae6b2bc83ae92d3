"""The papers' experiments as Prefect flows."""

from typing import Any

from simnet_dist.flows.direct import call_as_flow
from simnet_dist.options.compute import ComputeOptions
from simnet_dist.studies.run import run_study


def study_flow(
    name: str,
    data: str,
    out: str,
    *,
    compute: ComputeOptions,
    seed: int = 0,
    full: bool = False,
    sets: tuple[str, ...] = (),
) -> str:
    """`run_study` as a flow run, with its Markdown as an artifact."""
    choices: dict[str, Any] = {"seed": seed, "full": full, "sets": sets}

    def body() -> str:
        from simnet_dist.flows import tasks  # late, so that a server can start while Prefect loads

        markdown = tasks.run_stage(
            name, lambda: run_study(name, data, out, compute=compute, **choices)
        )
        tasks.publish_summary(f"study-{name}", markdown)
        return markdown

    parameters = {"study": name, "data": data, "out": out, **choices}
    placement = compute.model_dump(mode="json", exclude_defaults=True)
    return call_as_flow("simnet-reproduce", {**parameters, "compute": placement}, body)
