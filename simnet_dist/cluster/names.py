"""Clusters' names: made from what sets each apart, unless the user has given one."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from simnet_dist import progress
from simnet_dist.cluster.contrasts import Histogram, as_shares
from simnet_dist.cluster.profiles import decoded, show
from simnet_dist.errors import shorten
from simnet_dist.method.run_folder import RunFolder
from simnet_dist.store import files
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows
from simnet_dist.table.types import LABELS_PER_SLOT, type_of

_OWN_NAMES = "work/clusters/names.json"
_USUAL_PHRASES, _MOST_PHRASES, _CANDIDATES = 2, 3, 8
_LONGEST_WORD = 24
_MOST_LABELS = 200

# A phrase's lead is the share of the cluster's rows that it fits, less that of the other rows.
_LEAST_FIT, _LEAST_LEAD, _DEFINING_LEAD = 0.55, 0.15, 0.95
# A level's own name says most. Bounds that were searched for flatter a lead, and an absence says
# less than a presence.
_FLAG_FACTOR, _BOUND_FACTOR, _MIDDLE_FACTOR, _ABSENCE_FACTOR = 0.82, 0.85, 0.67, 0.6
# How much of a phrase's strength is lost if its column separates no other clusters, and if it
# rules out none of the rows that the phrases before it left.
_SEPARATION_PART, _OVERLAP_PART = 0.4, 0.7
# A cluster's median, as its distance in rank from the table's median.
_MIDDLE, _MILD, _EXTREME, _NEXT_GRADE = 0.09, 0.18, 0.33, 0.12
_MOSTLY = 0.8

# A level such as "married" needs no column name, but "B2" and "high" do.
_PLAIN_LEVEL = re.compile(r"[^\W\d]{4}[^\d]*")
_VAGUE_LEVEL = re.compile(
    r"(?i)(other|none|unknown|missing|high|medium|small|large|good|poor|very|true|false)"
)
_YES, _NO = {"yes", "y", "true", "t", "1"}, {"no", "n", "false", "f", "0"}
_UNIT = re.compile(r"(?i) \(?(in )?(days|weeks|months|years|mm|cm|km|m|g|kg|usd|eur|gbp|pct)\)?$")
_COUNTED = re.compile(r"(?i)(?:n|num|number of) (.+)|(.+s) count|(\w+[^\Wsuia]s)")
_TIME = re.compile(r"(?i)(.+ )?(hour|date|year)")
_NEGATIONS = (
    (r"(?i)is (.+)", r"not \1"),
    (r"(?i)(?:has|had|got) (.+)", r"no \1"),
    (r"(?i)(buys|bought|owns|uses) (.+)", r"\1 no \2"),
    (r"(?i)(\w{3,}(?:ed|ive))", r"not \1"),
    (r"(?i)(\w+[^\Wsuia]s)", r"no \1"),
    (r"(?s)(.*)", r"\1: no"),
)


@dataclass(frozen=True, eq=False)
class Phrase:
    """Some words that fit most rows of a cluster."""

    text: str
    column: str
    code: float  # of the level, in a column that has levels
    strength: float  # its lead, times the factor for its kind
    is_defining: bool  # it names a level that just this cluster's rows have
    fits: Callable[[], np.ndarray]  # finds the rows of the sample that it fits


def name_clusters(
    found: dict[int, list[Phrase]], numbers: dict[int, int], inherited: dict[int, str]
) -> dict[int, str]:
    """Give clusters distinct names, from the phrases `found` for their places among the medoids.

    `numbers` has the cluster's number for each place. Clusters keep their `inherited` names.
    """
    names = {number: inherited[number] for number in numbers.values() if number in inherited}
    texts = {numbers[place]: [phrase.text for phrase in own] for place, own in found.items()}
    for place, number in sorted(numbers.items()):
        if number not in names:
            others = [text for other, text in texts.items() if other != number]
            tries = _possible_names(texts[number], usual_length(found[place]), others, number)
            names[number] = next((n for n in tries if n not in names.values()), f"Cluster {number}")
    return names


def find_phrases(schema: Schema, members: Rows, places: Iterable[int]) -> dict[int, list[Phrase]]:
    """Find the best few phrases for the cluster at each place, by the columns that have weight.

    `members` is a sample with each row's place among the medoids as its target.
    """
    candidates: dict[int, list[Phrase]] = {place: [] for place in places}
    masses = np.bincount(members.classes, members.weights)
    for histogram in _histograms(schema, members):
        known = histogram.counts.sum(axis=1)
        for place, phrases in candidates.items():
            if place < len(known) and masses[place] / 2 < known[place] < known.sum():
                phrases += _phrases(histogram, place)
                phrases[:] = sorted(phrases, key=lambda phrase: -phrase.strength)[:_CANDIDATES]
    return {place: _choose_phrases(found, members, place) for place, found in candidates.items()}


def usual_length(phrases: list[Phrase]) -> int:
    """Count the phrases that a name has, unless it needs more to be distinct."""
    is_defined = bool(phrases) and phrases[0].is_defining
    return min(len(phrases), 1 if is_defined else _USUAL_PHRASES)


def _histograms(schema: Schema, members: Rows) -> Iterator[Histogram]:
    """Bin each column that has weight. Each label of a set becomes a yes/no column."""
    for column, slot in schema.input_slots:
        if not (column.weight and len(members)):
            continue
        if not type_of(column).is_multivalued:
            yield Histogram(column, slot, members)
            continue
        for code, label in zip(range(_MOST_LABELS), column.levels or (), strict=False):
            word, bit = divmod(code, LABELS_PER_SLOT)
            has_label = members.values[:, [slot + 1 + word]] // 2.0**bit % 2
            flag = Column(f"has {label}", "binary", levels=("no", "yes"), kind="text")
            yield Histogram(flag, 0, members.with_values(has_label))


def _choose_phrases(candidates: list[Phrase], members: Rows, place: int) -> list[Phrase]:
    """Choose among a cluster's phrases, one after another.

    A later phrase gains by ruling out other clusters' rows that the earlier ones fit too.
    """
    inside = members.weights * (members.classes == place)
    confused, chosen = members.weights - inside, list[Phrase]()
    fits = {phrase: phrase.fits() for phrase in candidates}
    while fits and len(chosen) < _MOST_PHRASES:
        kept = {phrase: confused @ fit / (confused.sum() or 1) for phrase, fit in fits.items()}
        best = max(fits, key=lambda p: p.strength * (1 - _OVERLAP_PART * kept[p] if chosen else 1))
        confused = confused * fits.pop(best)
        chosen.append(best)
    return list({phrase.text: phrase for phrase in chosen}.values())


def _possible_names(
    own: list[str], least: int, others: list[list[str]], number: int
) -> Iterator[str]:
    """Yield ever longer names, leaving out those that another cluster's phrases would make."""
    for length in range(least, len(own) + 1):
        if length and not any(set(own[:length]) == set(other[:length]) for other in others):
            yield ", ".join(own[:length])
    if own:
        yield f"{', '.join(own[:_USUAL_PHRASES])} ({number})"


def _phrases(histogram: Histogram, place: int) -> Iterator[Phrase]:
    """Yield the column's phrase for this cluster, if one sets it apart."""
    column, counts = histogram.column, histogram.counts
    inside, outside = as_shares(counts[place]), as_shares(histogram.totals - counts[place])
    bins, top = np.arange(len(inside)), int(inside[1::2].argmax())
    is_two_valued = len(histogram.edges) == 2 and set(histogram.edges) == {0, 1}
    is_one_level = column.levels and inside[2 * top + 1] >= _MOSTLY
    if type_of(column).is_nominal or is_two_valued or is_one_level:
        [level] = decoded(column, histogram.edges[[top]])
        is_counted, (text, factor) = bins == 2 * top + 1, _level_words(column, level)
    elif column.period:
        is_counted, text = _arc(histogram, inside)
        factor = _BOUND_FACTOR
    else:
        side, degree = _grade(histogram, place)
        is_open = side != 0 and degree != "fairly"
        is_counted = _best_interval(
            inside, outside, histogram.medians[place], side if is_open else 0
        )
        text = f"{degree} {_amount_words(column, side)}".lstrip()
        factor = _BOUND_FACTOR if is_open else _MIDDLE_FACTOR
        if type_of(column).is_amount and inside[1] >= _MOSTLY and histogram.edges[0] == 0:
            is_counted, factor = bins == 1, _ABSENCE_FACTOR
            text = f"no {_subject(column)}" if side else f"{_subject(column)} 0"
    fit, lead = inside @ is_counted, (inside - outside) @ is_counted
    if fit >= _LEAST_FIT and lead >= _LEAST_LEAD:
        is_defining = factor in (1, _FLAG_FACTOR) and lead > _DEFINING_LEAD
        factor *= (1 - _SEPARATION_PART * (1 - histogram.separation)) * histogram.known_share
        fits = partial(_fits, histogram, is_counted)
        yield Phrase(text, column.name, histogram.edges[top], lead * factor, is_defining, fits)


def _fits(histogram: Histogram, is_counted: np.ndarray) -> np.ndarray:
    return np.append(is_counted, False)[histogram.bins()]


def _best_interval(inside: np.ndarray, outside: np.ndarray, median: int, side: int) -> np.ndarray:
    """Mark the bins around the median with the largest lead. They reach the end on its `side`."""
    leads, bins = inside - outside, np.arange(len(inside))
    first = 0 if side < 0 else median - leads[median::-1].cumsum().argmax()
    last = len(bins) if side > 0 else median + leads[median:].cumsum().argmax()
    return (first <= bins) & (bins <= last)


def _arc(histogram: Histogram, inside: np.ndarray) -> tuple[np.ndarray, str]:
    """Mark the third of a circular column's bins that holds most of a cluster, and name it."""
    period, centres = histogram.column.period or 1, histogram.centres
    turns = np.exp(2j * np.pi * centres / period)
    mean = np.exp(1j * np.angle(inside @ turns))
    nearest = histogram.edges[np.abs(turns[1::2] - mean).argmin()]
    return np.abs(turns - mean) <= 1, f"{_subject(histogram.column)} near {show(nearest, 3)}"


def _subject(column: Column) -> str:
    """Turn a column's name into words, without its unit."""
    return shorten(_UNIT.sub("", column.name.replace("_", " ")), _LONGEST_WORD)


def _level_words(column: Column, level: Any) -> tuple[str, float]:
    """Put a level into words, and give the factor for that kind of phrase."""
    subject, value = _subject(column), shorten(show(level, 3), _LONGEST_WORD).replace("_", " ")
    if value.lower() in _YES | _NO and len(column.levels or ()) <= 2:
        if value.lower() in _YES:
            return re.sub(r"(?i)^is ", "", subject), _FLAG_FACTOR
        forms = (m.expand(form) for rule, form in _NEGATIONS if (m := re.fullmatch(rule, subject)))
        return next(forms), _ABSENCE_FACTOR
    is_plain = _PLAIN_LEVEL.fullmatch(value) and not _VAGUE_LEVEL.match(value)
    return value if is_plain else f"{subject} {value}", 1.0


def _grade(histogram: Histogram, place: int) -> tuple[int, str]:
    """Find the side of a cluster's median, -1, 0 or 1, and an adverb if others lie there too."""
    offsets = histogram.ranks[histogram.medians] - 0.5
    own = abs(offsets[place])
    if own < _MIDDLE:
        return 0, ""
    side = int(np.sign(offsets[place]))
    others = offsets[histogram.medians > 0] * side
    if own < _MILD and np.any(others >= own + _NEXT_GRADE):
        return side, "fairly"
    has_milder = np.any((others >= _MIDDLE) & (others <= own - _NEXT_GRADE))
    return side, "very" if own >= _EXTREME and has_milder else ""


def _amount_words(column: Column, side: int) -> str:
    """Say that a column is low, middling or high, for a `side` of -1, 0 or 1."""
    subject = _subject(column)
    if type_of(column).is_date or _TIME.fullmatch(subject):
        grades = ("early {}", "mid {}", "late {}")
    elif subject.lower() == "age":
        grades = ("young", "mid age", "old")
    elif column.kind == "integer" and (counted := _COUNTED.fullmatch(subject)):
        subject, grades = counted[counted.lastindex or 0], ("few {}", "mid-range {}", "many {}")
    else:
        grades = ("low {}", "medium {}", "high {}")
    return grades[side + 1].format(subject)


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
