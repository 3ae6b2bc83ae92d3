"""Group a table's rows, in partitions that the workers hand to each other through files.

Rows become shuffled records, which are numbered by their partition and their place in it. Then
each step reads one partition: it finds candidates, scores them, or joins the records that links
connect. This process holds a sample, on which it fits the scores.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.duplicates.candidates import Search, each_once
from simnet_dist.duplicates.comparison import Comparer
from simnet_dist.duplicates.components import label_components, part_of
from simnet_dist.duplicates.model import DuplicateModel
from simnet_dist.duplicates.options import DuplicateOptions
from simnet_dist.duplicates.outcome import collect_groups
from simnet_dist.duplicates.records import Reader, without_copies
from simnet_dist.duplicates.scoring import Sample, Scorer, fit_scorer
from simnet_dist.duplicates.spill import Spill, columns_of, open_spill
from simnet_dist.errors import InputError
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray
from simnet_dist.table.table import Table

PART_ROWS = 2**17  # at most
_PART_BYTES = 2**25
_FITTED_PAIRS, _FITTED_CELLS = (2**19, 2**17), 2**22  # of a table of one partition, and of more
_MISSED_SHARE = 3e-3  # of the links, so that far fewer candidates need a score
_ALWAYS_SCORED = 0.5  # the likeness of two sketches

UNCLEAR = (
    "Duplicates cannot be told from merely similar rows here, so only rows with the same words are "
    "linked. Likely pairs are listed as doubtful. If the rows come from several tables, name "
    "their --source; or leave out the columns that similar things share."
)


def fit(
    table: Table,
    options: DuplicateOptions,
    executor: Executor,
    *,
    seed: int,
    source: str | None = None,
    work_url: str | None = None,
) -> DuplicateModel:
    """Find candidate pairs among the distinct rows, score them, and join them into groups.

    `source` names the input that says which table a row came from. Below `work_url`, finished
    steps are kept after a failure, and the next call goes on from them.
    """
    if options.radius == "auto" and table.schema.similarity is not None:
        raise InputError(
            "A radius is chosen column by column, but a similarity function of whole rows replaces "
            "the columns. Give the radius as a number."
        )
    reader, values = Reader.of(table.schema, source), executor.share(table.values)
    if not reader.slots:
        raise InputError("No column but the source is left to compare. Give one a weight above 0.")
    part_rows = _part_rows(reader, values)
    with open_spill(work_url, -(-table.n_rows // part_rows), executor) as spill:
        task = partial(_deal_rows, spill, reader, values, part_rows, seed)
        spill.step("dealt", task, executor, "Shuffling rows")
        merge = partial(_keep_distinct, spill, reader.n_sources, seed)
        counts = np.array(spill.step("records", merge, executor, "Merging copies"))
        spill.remove("dealt")
        starts = np.append(0, counts.sum(axis=1).cumsum())

        first_part = spill.get("records", int(np.argmax(starts > 0)) - 1)
        comparer = Comparer.fit(reader.schema, first_part)
        n_candidates = _find_candidates(spill, starts, comparer, first_part, executor)
        if options.radius == "auto":
            sample, likeness = _draw_sample(spill, starts, counts, n_candidates, executor)
            scorer, scores = fit_scorer(comparer, first_part, sample, seed)
            least = _least_likeness(likeness[scores >= -scorer.margin], sample)
            del sample
        else:
            scorer, least = Scorer(comparer, np.ones(reader.n_sources, bool), options.radius), -1.0
        del first_part
        _find_links(spill, starts, scorer, least, executor)
        labels = label_components(spill, starts, executor)
        model = collect_groups(spill, starts, labels, scorer, table.n_rows, part_rows, executor)
    if not model.is_clear:
        progress.warn(UNCLEAR)
    return replace(model, n_candidates=n_candidates)


def _part_rows(reader: Reader, values: RowArray) -> int:
    """Choose partitions of equal size, in whole blocks, that are small however long the texts."""
    n_rows = values.shape[0]
    first = reader(values.read(0, min(n_rows, 1024)), 0)
    most = max(min(PART_ROWS, _PART_BYTES * len(first) // first.nbytes), BLOCK_ROWS)
    return -(-n_rows // -(-n_rows // most) // BLOCK_ROWS) * BLOCK_ROWS


def _deal_rows(
    spill: Spill, reader: Reader, values: RowArray, part_rows: int, seed: int, part: int
) -> None:
    start, stop = part * part_rows, min((part + 1) * part_rows, values.shape[0])
    step = 4 * BLOCK_ROWS
    blocks = [reader(values.read(i, min(i + step, stop)), i) for i in range(start, stop, step)]
    records, hashes = without_copies(pa.concat_tables(blocks).combine_chunks(), seed)
    spill.send("dealt", part, records, hashes % spill.n_parts)


def _keep_distinct(spill: Spill, n_sources: int, seed: int, part: int) -> np.ndarray:
    records = without_copies(spill.receive("dealt", part), seed)[0]
    spill.put("records", part, records)
    return np.bincount(records["source"].to_numpy(), minlength=n_sources)


def _find_candidates(
    spill: Spill, starts: np.ndarray, comparer: Comparer, some: pa.Table, executor: Executor
) -> int:
    """Give each partition the "pairs" whose lower id it has, and count them."""
    search = Search.of(int(starts[-1]), comparer, some)
    task = partial(_file_records, spill, starts, search, comparer)
    spill.step("filed", task, executor, "Filing records")
    spill.step("met", partial(_meet, spill, starts, search), executor, "Finding candidates")
    spill.remove("filed")
    counts = spill.step("pairs", partial(_keep_pairs, spill), executor)
    spill.remove("met")
    return sum(counts)


def _file_records(
    spill: Spill, starts: np.ndarray, search: Search, comparer: Comparer, part: int
) -> None:
    filed = search.file(comparer, spill.get("records", part), starts[part], spill.n_parts)
    spill.send("filed", part, *filed)


def _meet(spill: Spill, starts: np.ndarray, search: Search, part: int) -> None:
    pairs = search.pairs(spill.receive("filed", part))
    spill.send("met", part, pairs, part_of(starts, pairs["a"].to_numpy()))


def _keep_pairs(spill: Spill, part: int) -> int:
    spill.put("pairs", part, pairs := each_once(spill.receive("met", part)))
    return len(pairs)


def _draw_sample(
    spill: Spill, starts: np.ndarray, counts: np.ndarray, n_candidates: int, executor: Executor
) -> tuple[Sample, np.ndarray]:
    """Gather the first records with all their pairs, and those pairs' likeness.

    With sources, the pairs of their best partners come too, since those may have better ones.
    """
    n_records, parts = int(starts[-1]), range(spill.n_parts)
    n_fields = spill.get("records", 0)["codes"].type.list_size
    share = min(_FITTED_PAIRS[spill.n_parts > 1], _FITTED_CELLS / n_fields) / max(n_candidates, 1)
    n_sampled = n_records if share >= 1 else max(int(n_records * (1 - np.sqrt(1 - share))), 1)

    def pairs_of(ids: np.ndarray, parts: range) -> pa.Table:
        return pa.concat_tables(executor.map(partial(_pairs_of, spill, ids), parts))

    ids = np.arange(n_sampled)
    pairs = pairs_of(ids, parts[: part_of(starts, ids[-1]) + 1])
    if counts.shape[1] > 1 and n_sampled < n_records:
        a, b, likeness = columns_of(pairs, "a", "b", "likeness")
        order = np.argsort(-likeness, kind="stable")
        pairs = pairs_of(
            np.union1d(ids, b[order][np.unique(a[order], return_index=True)[1]]), parts
        )
    a, b, likeness = columns_of(pairs, "a", "b", "likeness")
    ids = np.unique(np.concatenate([ids, a, b]))
    wanted = enumerate(np.split(ids - starts[part_of(starts, ids)], ids.searchsorted(starts[1:-1])))
    records = pa.concat_tables(executor.map(partial(_take, spill), wanted)).combine_chunks()
    places = ids.searchsorted(a), ids.searchsorted(b)
    return Sample(records, *places, n_sampled, counts.sum(axis=0)), likeness


def _pairs_of(spill: Spill, ids: np.ndarray, part: int) -> pa.Table:
    pairs = spill.get("pairs", part)
    return pairs.filter(np.isin(columns_of(pairs, "a", "b"), ids).any(axis=0))


def _take(spill: Spill, wanted: tuple[int, np.ndarray]) -> pa.Table:
    return spill.get("records", wanted[0]).take(wanted[1])


def _least_likeness(of_links: np.ndarray, sample: Sample) -> float:
    """Find the likeness below which hardly any candidate is even doubtful."""
    if sample.n_sampled == sample.n_records:
        return float(of_links.min(initial=np.inf))
    if len(of_links) * _MISSED_SHARE < 1 or sample.n_records <= PART_ROWS:
        return float(of_links.min(initial=_ALWAYS_SCORED)) * 0.7
    return min(float(np.quantile(of_links, _MISSED_SHARE)), _ALWAYS_SCORED)


def _find_links(
    spill: Spill, starts: np.ndarray, scorer: Scorer, least: float, executor: Executor
) -> None:
    """Give each partition the "links" of its records, with the doubtful ones."""
    spill.step("asked", partial(_ask, spill, starts, least), executor, "Pairing records")
    spill.step("scored", partial(_score, spill, starts, scorer), executor, "Scoring candidates")
    spill.remove("asked")
    spill.step("links", partial(_keep_links, spill), executor)
    spill.remove("scored")


def _ask(spill: Spill, starts: np.ndarray, least: float, part: int) -> None:
    """Send each record to the partitions of its candidates, with a list of those."""
    a, b, likeness = columns_of(spill.get("pairs", part), "a", "b", "likeness")
    a, b = a[likeness >= least], b[likeness >= least]
    parts = part_of(starts, b)
    firsts = np.flatnonzero(np.diff(a * spill.n_parts + parts, prepend=-1))
    others = pa.ListArray.from_arrays(np.append(firsts, len(a)).astype(np.int32), b)
    records = spill.get("records", part).drop_columns("rows").take(a[firsts] - starts[part])
    asked = records.append_column("id", pa.array(a[firsts])).append_column("others", others)
    spill.send("asked", part, asked, parts[firsts])


def _score(spill: Spill, starts: np.ndarray, scorer: Scorer, part: int) -> None:
    asked, own = spill.receive("asked", part), spill.get("records", part).drop_columns("rows")
    others = asked["others"].combine_chunks()
    lines, b = others.value_parent_indices().to_numpy(), others.flatten().to_numpy()
    a = asked["id"].to_numpy()[lines]
    if spill.n_parts > 1:
        own = pa.concat_tables([own, asked.select(own.column_names)]).combine_chunks()
    del asked
    places = starts[part + 1] - starts[part] + lines if spill.n_parts > 1 else a
    scores = scorer(own, places, b - starts[part])
    is_kept = scores >= -scorer.margin
    a, b, scores = a[is_kept], b[is_kept], scores[is_kept]
    links = pa.table({"a": np.append(a, b), "b": np.append(b, a), "score": np.tile(scores, 2)})
    spill.send("scored", part, links, part_of(starts, np.append(a, b)))


def _keep_links(spill: Spill, part: int) -> None:
    spill.put("links", part, spill.receive("scored", part))
