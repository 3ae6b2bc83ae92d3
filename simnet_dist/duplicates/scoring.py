"""Learn from a sample of candidates how to score any pair of records."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from simnet_dist.compute.tasks import spans, stream
from simnet_dist.distance.pruned import ranks_of
from simnet_dist.duplicates.comparison import Comparer, Counts, overlaps, renumbered
from simnet_dist.duplicates.evidence import MOVED, Evidence, Graded
from simnet_dist.duplicates.partners import SCALE, Contest, Partners, pair_features
from simnet_dist.duplicates.records import gower_distances, is_sparse
from simnet_dist.duplicates.spill import as_block
from simnet_dist.table.words import features

DOUBTFUL_ODDS = float(np.log(9))  # probabilities from 0.1 to 0.9
_DOUBTFUL_SHARE = 0.1  # of a given radius, to either side of it
_SURE, _COPY = 5.0, 30.0  # log odds
_CELLS_AT_ONCE, _BYTES_AT_ONCE = 2**20, 2**24
_FEWEST_AT_ONCE, _MOST_CELLS_AT_ONCE = 4096, 2**22  # each field of a batch has a fixed cost
_RANDOM_PAIRS, _FEWEST_RANDOM_PAIRS, _RANDOM_CELLS = 2**16, 12_000, 2**23
_VARIED, _FEW_MOVED = 0.1, 0.002
_LEAST_AGREEMENT = 0.35
_MOST_DOUBT, _FEW_PAIRS, _FEW_FORKS = 1.5, 30, 15
_LEAST_CLOSENESS, _LEAST_CLOSURE = 0.62, (0.82, 0.6)  # the second if the links are that close
_CROWDED, _FEWEST_THINGS = -5.3, 50  # the log odds that a random pair is a duplicate
_FEW_REPEATS = 0.05  # records with a duplicate in their own source, for each with one in another
_USUAL_COSINE, _COSINE_ODDS = 0.37, 20  # a first guess, where the evidence gives none
_NO_COSINE = -_USUAL_COSINE * _COSINE_ODDS
_STANDING_OUT, _MANY_SECONDS = 1.5, 0.17


@dataclass(frozen=True, eq=False)
class Sample:
    """The first `n_sampled` of a table's shuffled records, their partners, and their pairs."""

    records: pa.Table
    a: np.ndarray  # places in `records`, below those in `b`
    b: np.ndarray
    n_sampled: int
    source_sizes: np.ndarray  # in the whole table

    @property
    def n_records(self) -> int:
        return int(self.source_sizes.sum())


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores pairs by log odds, or by how far within the radius they lie. 0 and up is a link."""

    comparer: Comparer
    repeats: np.ndarray  # for each source: whether it may have several records of one thing
    radius: float | None = None
    evidence: Evidence | None = None
    is_clear: bool = True  # whether the evidence tells duplicates from merely similar records
    partners: Partners | None = None
    repeat_odds: float = np.inf  # what a duplicate needs within a source that has no others

    @property
    def margin(self) -> float:
        """Scores this close to 0 are doubtful."""
        return DOUBTFUL_ODDS if self.radius is None else _DOUBTFUL_SHARE * self.radius

    @property
    def least_mean(self) -> float:
        """Two groups join if their records have on average half of what a link needs."""
        return self.evidence.prior / 2 if self.evidence else -(self.radius or 0) / 2

    def __call__(self, records: pa.Table, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        scores = np.empty(len(a), np.float32)
        for span, *batch in _batches(records, a, b):
            scores[span] = self._scores(*batch)
        return scores

    def _scores(self, records: pa.Table, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if self.evidence is None:
            distances = gower_distances(self.comparer.schema, records, a, b)
            return np.float32(self.radius) - np.nan_to_num(distances, nan=2)
        distances = self.comparer.distances(records, a, b)
        pairs = self.evidence.graded(distances, self.comparer.shares(records, a, b))
        scores = self.evidence.log_odds(pairs)
        sources = np.sort(records["source"].to_numpy()[np.array([a, b])], axis=0)
        is_limited = ~self.repeats[sources].all(axis=0)
        if not self.is_clear:
            likely = np.flatnonzero((scores >= 0) & ~is_limited)
            unsure = likely[~self._have_same_words(records, a[likely], b[likely])]
            scores[unsure] = -DOUBTFUL_ODDS * np.exp(-scores[unsure] / 10) / 2 - 1e-3
        scores[is_limited & (sources[0] == sources[1])] -= self.repeat_odds
        if self.partners and len(across := np.flatnonzero(is_limited & (sources[0] < sources[1]))):
            found = self.guess(records, a[across], b[across], distances[:, across], pairs[across])
            scores[across] = self.partners.log_odds(*found, sources[:, across])
        codes = as_block(records["codes"])
        is_copy = (sources[0] < sources[1]) & ~is_sparse(codes)[a]
        is_copy[is_copy] = (codes[a[is_copy]] == codes[b[is_copy]]).all(axis=1)
        return np.where(is_copy, _COPY, scores)

    def guess(
        self, records: pa.Table, a: np.ndarray, b: np.ndarray, distances: np.ndarray, pairs: Graded
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a first guess at the log odds of pairs across sources, and their features."""
        assert self.evidence
        X = pair_features(self.comparer, records, a, b, distances, pairs, self.evidence)
        guess = self.evidence.log_odds(pairs) if self.is_clear else _by_cosine(X)
        return np.where(_by_cosine(X) > _NO_COSINE + 1, guess, -_COPY), X

    def _have_same_words(self, records: pa.Table, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Mark the pairs that differ only in order, punctuation and the fields of their words."""
        used, a, b = renumbered(len(records), a, b)
        words = features(self.comparer.whole_text(records := records.take(used)), parts=False)
        codes = as_block(records["codes"])[:, self.comparer.others]
        do_agree = (codes[a] == codes[b]) | (codes[a] == 0) | (codes[b] == 0)
        return (overlaps(words, a, b)[0] > 1 - 1e-9) & do_agree.all(axis=1)


def _by_cosine(X: np.ndarray) -> np.ndarray:
    """Guess log odds from the first of `pair_features`."""
    return _COSINE_ODDS * (X[:, 0] / SCALE - _USUAL_COSINE)


def _batches(
    records: pa.Table, a: np.ndarray, b: np.ndarray
) -> Iterator[tuple[slice, pa.Table, np.ndarray, np.ndarray]]:
    """Yield spans of the pairs, each with the records that it needs and its places in those."""
    n_fields = records["codes"].type.list_size
    size = max(_CELLS_AT_ONCE // n_fields, min(_FEWEST_AT_ONCE, _MOST_CELLS_AT_ONCE // n_fields))
    if records.nbytes > _BYTES_AT_ONCE:
        size = min(size, _BYTES_AT_ONCE * len(records) // records.nbytes)
    for span in spans(len(a), max(size, 1)):
        used, ours, theirs = renumbered(len(records), a[span], b[span])
        yield span, records.take(used), ours, theirs


def fit_scorer(
    comparer: Comparer, first_part: pa.Table, sample: Sample, seed: int
) -> tuple[Scorer, np.ndarray]:
    """Fit the evidence, judge it, find which sources repeat a thing, and learn their partners.

    Also return the scores of the sample's pairs, or more.
    """
    records, a, b = sample.records, sample.a, sample.b
    distances = np.empty((len(comparer.counts), len(a)), np.float32)
    for span, *batch in _batches(records, a, b):
        distances[:, span] = comparer.distances(*batch)
    own = np.flatnonzero(a < sample.n_sampled)
    n_random = min(_RANDOM_PAIRS, max(_RANDOM_CELLS // len(distances), _FEWEST_RANDOM_PAIRS))

    def fit_evidence(comparer: Comparer, things: pa.Table) -> tuple[Scorer, Graded, np.ndarray]:
        n, n_sampled, random = sample.n_records, sample.n_sampled, stream(seed, "chance")
        assumed = Evidence.from_random_pairs(comparer, things, n, n_random, random)
        shares, n_pairs = comparer.shares(records, a, b), n_sampled * (n - (n_sampled + 1) / 2)
        if len(varied := [p for p in comparer.texts if comparer.counts[p].variety > _VARIED]) == 1:
            assumed = assumed.for_lone_field(varied[0], distances[:, own], n_pairs)
        pairs = assumed.graded(distances, shares)
        evidence = assumed.fitted(pairs[own], n_pairs)
        if evidence.agreement() < _LEAST_AGREEMENT:  # it has settled on records of one kind
            evidence = assumed.with_fitted_prior(pairs[own], n_pairs)
        any_repeats = np.ones(len(sample.source_sizes), bool)
        return Scorer(comparer, any_repeats, None, evidence), pairs, evidence.log_odds(pairs)

    scorer, pairs, odds = fit_evidence(comparer, first_part)
    is_clear = _is_clear(scorer, sample, pairs, odds)
    is_first = ~np.isin(np.arange(sample.n_sampled), b[odds >= 0])
    is_crowded = scorer.evidence and scorer.evidence.prior > _CROWDED
    if is_clear and is_crowded and is_first.sum() >= _FEWEST_THINGS:
        # A thing with many records makes its own values look common, so count each thing once.
        things = records.take(np.flatnonzero(is_first))
        counts = [Counts.of(codes) for codes in as_block(things["codes"]).T]
        scorer, pairs, odds = fit_evidence(replace(comparer, counts=counts), things)
    scorer = replace(scorer, is_clear=is_clear)
    if np.count_nonzero(sample.source_sizes) < 2:
        # Seeking values in other fields is slow, so it is kept where the sample's links needed it.
        n_moved = np.count_nonzero(pairs.grades[:, odds > -DOUBTFUL_ODDS] == MOVED, axis=1)
        if (n_links := np.count_nonzero(odds >= 0)) * _FEW_MOVED >= 1:
            movable = [p for p in comparer.movable if n_moved[p] >= n_links * _FEW_MOVED]
            scorer = replace(scorer, comparer=replace(scorer.comparer, movable=movable))
        return scorer, odds
    return _with_partners(scorer, sample, distances, pairs, odds)


def _is_clear(scorer: Scorer, sample: Sample, pairs: Graded, odds: np.ndarray) -> bool:
    """Duplicates stand apart from other pairs, and a record's duplicates suit each other.

    Members of a family of products do neither.
    """
    a, b, is_link = sample.a, sample.b, odds >= 0
    n_near_misses = np.count_nonzero(~is_link & (odds > -DOUBTFUL_ODDS))
    ends, others = np.append(a[is_link], b[is_link]), np.append(b[is_link], a[is_link])
    order = np.argsort(ends, kind="stable")
    ends, others = ends[order], others[order]
    forks = np.flatnonzero((ends[1:] == ends[:-1]) & (ends[1:] < sample.n_sampled))
    forks = forks[np.unique(ends[forks], return_index=True)[1]][:4096]
    n_closed = np.count_nonzero(scorer(sample.records, others[forks], others[forks + 1]) >= 0)
    if n_near_misses > _MOST_DOUBT * np.count_nonzero(is_link) + _FEW_PAIRS:
        return False
    closure = (n_closed + _FEW_FORKS) / (len(forks) + _FEW_FORKS)
    assert scorer.evidence
    do_agree = scorer.evidence.closeness(pairs[is_link]) >= _LEAST_CLOSENESS
    return bool(closure >= _LEAST_CLOSURE[do_agree])


def _with_partners(
    scorer: Scorer, sample: Sample, distances: np.ndarray, pairs: Graded, odds: np.ndarray
) -> tuple[Scorer, np.ndarray]:
    records, sources = sample.records, sample.records["source"].to_numpy()
    ends = np.array([sample.a, sample.b])
    ends = np.where(sources[ends[0]] > sources[ends[1]], ends[::-1], ends)
    is_across, n_sources = sources[ends[0]] != sources[ends[1]], len(sample.source_sizes)
    repeats = np.zeros(n_sources, bool)
    if scorer.is_clear:

        def count_linked(is_counted: np.ndarray) -> np.ndarray:
            linked = np.unique(ends[:, is_counted & (odds >= _SURE)])
            return np.bincount(sources[linked[linked < sample.n_sampled]], minlength=n_sources)

        repeats = count_linked(~is_across) > _FEW_REPEATS * count_linked(is_across) + 2
        typical = np.quantile(odds[odds >= 0], 0.25) if (odds >= 0).any() else 0
        scorer = replace(scorer, repeat_odds=max(float(typical), _SURE))
    if repeats.all():
        return scorer, odds
    across = np.flatnonzero(is_across & ~repeats[sources[ends]].all(axis=0))
    scorer, ends = replace(scorer, repeats=repeats), ends[:, across]
    if not len(across):
        return scorer, odds
    found = [
        scorer.guess(some, a, b, distances[:, across[span]], pairs[across[span]])
        for span, some, a, b in _batches(records, *ends)
    ]
    guess, X = map(np.concatenate, zip(*found, strict=True))

    contest = Contest.of(ends, sources, repeats)
    repeats = repeats | _find_repeats(contest, _by_cosine(X), sources[ends], n_sources)
    contest, share = Contest.of(ends, sources, repeats), sample.n_sampled / sample.n_records
    is_sampled, sizes = ends < sample.n_sampled, sample.source_sizes
    partners = Partners.fit(guess, X, sources[ends], contest, is_sampled, sizes, share)
    scorer = replace(scorer, repeats=repeats, partners=None if repeats.all() else partners)
    odds = np.where(is_across | scorer.repeats[sources[sample.a]], odds, odds - scorer.repeat_odds)
    odds[across] = np.maximum(
        partners.log_odds(guess, X, sources[ends]), odds[across] if repeats.sum() > 1 else -np.inf
    )
    return scorer, odds


def _find_repeats(
    contest: Contest, odds: np.ndarray, sources: np.ndarray, n_sources: int
) -> np.ndarray:
    """A source repeats things if records often have a second partner in it that stands out.

    That is, it is nearer to the first than to the third, and has no better partner itself.
    """
    places, sought, odds = contest.places.ravel(), sources[::-1].ravel(), np.tile(odds, 2)
    order = np.lexsort((-odds, places))
    ranks, odds = ranks_of(places[order]), np.append(odds[order], -np.inf)
    is_best = np.roll(ranks[np.argsort(order)] == 0, len(order) // 2)[order]  # for the other record
    firsts = np.flatnonzero((ranks == 0) & is_best & (odds[:-1] > 0))
    seconds = np.intersect1d(firsts + 1, np.flatnonzero((ranks == 1) & is_best))
    thirds = np.where(np.append(ranks, 0)[seconds + 1] == 2, odds[seconds + 1], _NO_COSINE)
    lead, lag = odds[seconds] - thirds, odds[seconds - 1] - odds[seconds]
    seconds = seconds[(odds[seconds] > 0) & (lead > _STANDING_OUT * lag + 1)]
    n_first, n_second = (
        np.bincount(sought[order[each]], minlength=n_sources) for each in (firsts, seconds)
    )
    return n_second > _MANY_SECONDS * n_first + 2
