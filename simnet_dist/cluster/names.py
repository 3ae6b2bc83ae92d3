"""Clusters' names: made from what sets each apart, unless the user has given one."""

import re
from collections.abc import Iterator
from typing import Any

from simnet_dist import progress
from simnet_dist.cluster.profiles import show
from simnet_dist.errors import shorten
from simnet_dist.method.run_folder import RunFolder
from simnet_dist.store import files

_OWN_NAMES = "work/clusters/names.json"
_PHRASES = 2
_LONGEST_WORD = 24
# A level such as "married" needs no column name, but "B2" and "high" do.
_WORDS = re.compile(r"[^\W\d]{4}[^\d]*")
_VAGUE = re.compile(
    r"(?i)(other|none|unknown|missing|high|medium|small|large|good|poor|very|true|false)"
)
_YES, _NO = {"yes", "y", "true", "t", "1"}, {"no", "n", "false", "f", "0"}


def make_names(cards: list[dict[str, Any]], inherited: dict[int, str]) -> dict[int, str]:
    """A name has two phrases, or more where another cluster would have the same."""
    names = {n: inherited[n] for n in (card["cluster"] for card in cards) if n in inherited}
    phrases = {c["cluster"]: list(map(_phrase, c["columns"])) for c in cards}

    def tries(number: int) -> Iterator[str]:
        own, others = phrases[number], [p for n, p in phrases.items() if n != number]
        for length in range(min(_PHRASES, len(own)), len(own) + 1):
            if length and not any(set(own[:length]) == set(p[:length]) for p in others):
                yield ", ".join(own[:length])
        yield f"{', '.join(own[:_PHRASES])} ({number})" if own else f"Cluster {number}"

    for number in sorted(phrases.keys() - names.keys()):
        free = (name for name in tries(number) if name not in names.values())
        names[number] = next(free, f"Cluster {number}")
    return names


def _phrase(column: dict[str, Any]) -> str:
    name, kind = shorten(column["name"].replace("_", " "), _LONGEST_WORD), column["kind"]
    if kind == "interval":
        return f"{name} {' to '.join(show(end, 3) for end in column['value'])}"
    if kind == "missing":
        return f"{name} {'missing' if column['inside'] > column['outside'] else 'known'}"
    if kind == "median" and column["type"] != "ordinal":
        ends = ("early", "late") if column["type"] == "datetime" else ("low", "high")
        return f"{ends[column['inside'] > column['outside']]} {name}"
    value = shorten(show(column["inside" if kind == "median" else "value"], 3), _LONGEST_WORD)
    if "binary" in column["type"] and value.lower() in _YES | _NO:
        return name if value.lower() in _YES else f"not {name}"
    words = value.replace("_", " ")
    if column["type"] == "categorical" and _WORDS.fullmatch(words) and not _VAGUE.match(words):
        return words
    return f"{name} near {value}" if column["type"] == "circular" else f"{name} {value}"


def own_names(folder: RunFolder) -> dict[str, str]:
    return files.read_json(url) if files.exists(url := folder.path(_OWN_NAMES)) else {}


def keep_names(folder: RunFolder, names: dict[int, str]) -> None:
    """Store the user's names beside the clusters. An empty name brings the automatic one back."""
    if names:
        kept = own_names(folder) | {str(number): name for number, name in names.items()}
        files.write_json(folder.path(_OWN_NAMES), {n: name for n, name in kept.items() if name})


def with_own_names(folder: RunFolder, clusters: dict[str, Any]) -> dict[str, Any]:
    """The clustering stage's metrics, as the report shows them."""
    names = own_names(folder)
    cards = [
        card | {"name": names.pop(str(card["cluster"]), card["name"])}
        for card in clusters["clusters"]
    ]
    for number in names:
        progress.warn(
            f"The report has no cluster {number} to name. Drop that with --cluster-name {number}="
        )
    return clusters | {"clusters": cards}


def cluster_names(folder: RunFolder) -> dict[int, str]:
    """Read the names of a finished run's clusters."""
    metrics = files.read_json(url) if files.exists(url := folder.path("metrics.json")) else {}
    cards = metrics.get("clusters", {}).get("clusters", [])
    return {card["cluster"]: card["name"] for card in cards if "name" in card}
