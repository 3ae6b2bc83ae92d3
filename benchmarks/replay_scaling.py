"""From recordings of one command at two sizes to its steps at any size.

The recording nearer in size gives the steps. The same call path in the other tells how each grows:

- A pass over ranges of rows grows with its rows, and the executor's own rule cuts it into tasks.
- Other tasks grow with the bytes that they move, since timings are too noisy to tell. They become
  more only if the larger recording has more of them, and otherwise longer. Those that touch no file
  of the store have bounded arguments, and stay as they are.
- A sample's rows lie in more blocks as the table grows, but in no more than there are rows.
- What the other recording lacks grows in proportion to the rows, unless it is a pass over one of
  the learning curve's samples, whose sizes are fixed.
- The driver's work after a step grows along the line through its calls, bytes and files at the two
  sizes. The checks at the start do not, since they read a bounded number of rows.
"""

import math
from collections import Counter, defaultdict
from itertools import cycle, groupby, islice
from statistics import fmean, median

from benchmarks.replay_simulation import Step, Work

_COUNTED = ("calls", "bytes", "files")
_STEADY = 1.5  # a step that differs by a smaller factor differs by its data, not by its size


def phases_at(small, large, n_rows):
    """For `Simulation`. At a recording's own size, the other is not used."""
    is_large = n_rows**2 > small["rows"] * large["rows"]
    scaling = _Scaling(*((large, small) if is_large else (small, large)), n_rows)
    phases = [[[Step("start-up", serial=Work(large["start_up"]))]]]
    for overlaps, steps in groupby(scaling.base["steps"], lambda step: step["overlaps"]):
        stages = [list(map(scaling.step, s)) for _, s in groupby(steps, lambda s: s["stage"])]
        phases += [stages] if overlaps else [[stage] for stage in stages]
    return phases


def _total(usages):
    return Work(*(sum(usage.get(name, 0) for usage in usages) for name in Work._fields))


def _leaves(step):
    return [task for task in step["tasks"] if not task["inputs"]]


def _submitting(step):
    return step["submitting"].get("seconds", 0) / len(step["tasks"])


def _means(recording):
    found = defaultdict(list)
    for step in filter(_leaves, recording["steps"]):
        rows, items, *_ = step.get("ranges", (0, len(_leaves(step))))
        counts = {"rows": rows, "items": items}
        found[step["path"]].append(_total(_leaves(step))._asdict() | counts)
    return {
        path: Counter({name: fmean(one[name] for one in repeats) for name in repeats[0]})
        for path, repeats in found.items()
    }


def _serial_means(recording):
    found = defaultdict(list)
    for step in recording["steps"][1:]:
        found[step["stage"], step["path"]].append(step["serial"])
    return {
        key: {name: fmean(one.get(name, 0) for one in repeats) for name in _COUNTED}
        for key, repeats in found.items()
    }


def _is_on_a_sample(path):
    return "linear/heads" in path and ("curve:fit_sample" in path or "curve:largest_gain" in path)


class _Scaling:
    def __init__(self, base, other, n_rows):
        self.base, self.other, self.n_rows = base, other, n_rows
        self._here, self._there = _means(base), _means(other)
        self._usual = median(map(_submitting, filter(_leaves, base["steps"])))
        self._serial_means = _serial_means(base), _serial_means(other)
        serial = sum((Counter(step["serial"]) for step in base["steps"]), Counter())
        self._seconds_per_call = serial["seconds"] / (serial["calls"] or 1)
        self._reach = (n_rows - base["rows"]) / (base["rows"] - other["rows"] or 1)

    def _serial(self, step):
        key, serial = (step["stage"], step["path"]), _total([step["serial"]])
        here, there = (means.get(key) for means in self._serial_means)
        if not (here and there):
            return serial
        more = {
            name: max(self._reach * (here[name] - there[name]), 0)
            for name in _COUNTED
            if max(here[name], there[name]) > _STEADY * min(here[name], there[name])
        }
        more["seconds"] = more.pop("calls", 0) * self._seconds_per_call
        return _total([serial._asdict(), more])

    def _exponent(self, path, measure):
        """Of the rows, from one recording to the other. Zero for a steady measure."""
        if _is_on_a_sample(path):
            return 0
        if path not in self._there:
            return 1
        ratio = (self._here[path][measure] + 1) / (self._there[path][measure] + 1)
        rise = math.log(ratio) / (math.log(self.base["rows"] / self.other["rows"]) or 1)
        return rise if rise > 0 and not 1 / _STEADY < ratio < _STEADY else 0

    def _growth(self, path, measure):
        times, exponent = self.n_rows / self.base["rows"], self._exponent(path, measure)
        if path not in self._there or not 0 < exponent < 1.5:
            return times ** min(round(exponent), 2)
        share = 1 - self._there[path][measure] / (self._here[path][measure] or 1)
        return max(1 + self._reach * share, min(times, 1))

    def step(self, step):
        tasks, serial = step["tasks"], self._serial(step)
        if not tasks:
            return Step(f"{step['stage']}: serial work", serial=serial)
        merges, merge = [task for task in tasks if task["inputs"]], None
        if merges:
            seconds = _total(merges).seconds / sum(task["inputs"] for task in merges)
            merge = Work(seconds, returned=max(task["returned"] for task in tasks))
        growth, works, ranges = self._sized(step)
        submitting = _submitting(step)
        if ranges and submitting > self._usual:  # it pays for the items, however they are cut
            more = (submitting - self._usual) * len(tasks)
            more *= 1 if merges else self._growth(step["path"], "returned")
            serial, submitting = serial._replace(seconds=serial.seconds + more), self._usual
        calls = [call for call in step["path"].split() if not call.startswith("linear/")]
        return Step(
            f"{step['stage']}: {step['name']} at {' '.join(calls[-2:])}, ×{growth:,.0f}",
            *(works, ranges, merge),
            leaf_bytes=fmean(task.get("returned", 0) for task in _leaves(step)),
            driver_seconds=submitting + self.base["scheduling"],
            alone_seconds=max(self.base["alone"] - self.base["scheduling"], 0),
            sent=median(task["sent"] for task in _leaves(step)),
            worker_seconds=median(task["overhead"] for task in tasks),
            serial=serial,
        )

    def _sized(self, step):
        """The growth of a step's work, its tasks, and the arguments that size them, if any."""
        path, leaves, ranges = step["path"], _leaves(step), step.get("ranges")
        growth = self._growth(path, "rows" if ranges else "bytes") if _total(leaves).files else 1
        more = growth if ranges or self._exponent(path, "items") > 0 else 1
        whole = _total(leaves)
        returned = whole.returned * self._growth(path, "returned")
        if ranges:
            _, n_items, most, n_groups = ranges
            n_files = whole.files * growth
            if "sample" in step:
                n_blocks, n_sampled = step["sample"]
                more = min(growth, n_sampled / n_items)
                growth, n_files = min(growth, n_sampled / n_blocks), whole.files * more
            n_items = n_groups * math.ceil(n_items * more / n_groups)
            work = whole.times(growth)._replace(files=n_files, returned=returned)
            return growth, [work], (n_items, most, n_groups)
        count = math.ceil(len(leaves) * more)
        chosen = list(islice(cycle(leaves), count))
        factor = growth * whole.seconds / _total(chosen).seconds
        works = [_total([task]).times(factor) for task in chosen]
        return growth, [work._replace(returned=returned / count) for work in works], None
