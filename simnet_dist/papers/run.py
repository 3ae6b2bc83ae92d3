"""Run a study by name."""

import re
from importlib import import_module

from simnet_dist.compute.options import ComputeOptions
from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.papers.dann_data import NAMES
from simnet_dist.run.destination import check_destination
from simnet_dist.run.executors import open_executor
from simnet_dist.store import files

_STUDIES = ("networks", "dann")
_RESULTS = re.compile(r"results\.(json|md)|.*\.png|trials")
_MARK = ".simnet-study"


def run_study(
    name: str,
    data: str,
    out: str,
    *,
    compute: ComputeOptions,
    seed: int = 0,
    full: bool = False,
    sets: tuple[str, ...] = (),
) -> str:
    """Write the study's tables and plots to `out`, and return its results as Markdown."""
    if name not in _STUDIES:
        raise InputError(f"There is no study {quote(name)}. {suggest(name, _STUDIES)}")
    if sets and name != "dann":
        raise InputError(f"--set is for the dann study. Leave it out: {name} always runs whole.")
    for wrong in (given for given in sets if given not in NAMES):
        raise InputError(f"There is no data set {quote(wrong)}. {suggest(wrong, NAMES)}")
    data, out = files.absolute(data), files.absolute(out)
    if not files.exists(data):
        raise InputError(f"{data} does not exist. Give --data the folder with uci/ and proben1/.")
    _claim(out, data)
    study = import_module(f"simnet_dist.papers.{name}")
    choices = {"seed": seed, "full": full} | ({"sets": sets} if sets else {})
    with open_executor(compute, files.join(out, "work"), prefer_threads=False) as executor:
        return study.reproduce(data, out, executor, **choices)


def _claim(out: str, data: str) -> None:
    """Mark the folder as a study's. Refuse one in which that could overwrite the user's files."""
    check_destination(out, [files.join(data, name) for name in ("uci", "proben1")])
    names = files.list_names(out)
    if _MARK not in names and (foreign := list(filter(_RESULTS.fullmatch, names))):
        raise InputError(f"{out} holds {foreign[0]}, and is no study's. Choose another --out.")
    files.write_bytes(files.join(out, _MARK), b"")
