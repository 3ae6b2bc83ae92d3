"""Tables on S3: what is fetched, and which failures are the input's fault."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake
from werkzeug import Response

from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.errors import InputError
from simnet_dist.method.stage import unchanged
from simnet_dist.store import files
from simnet_dist.table.file_source import FileSource
from simnet_dist.table.formats import streams
from simnet_dist.table.options import TableOptions
from simnet_dist.table.read import preview
from simnet_dist.table.source_files import fingerprint
from tests.table.support import read, values

FRAME = pd.DataFrame({"town": ["Avon", "Brill", "Avon"], "age": [31, 45, 27]})


def refusal(status, code):
    return Response(f"<Error><Code>{code}</Code><Message>no</Message></Error>", status)


def test_a_failing_store_is_no_missing_table(s3, intercept):
    files.write_bytes(f"{s3}/t.csv", b"a,b\n1,2\n")
    intercept(lambda request: Response(status=400) if request.method == "HEAD" else None)
    for ask in (files.is_file, read):
        with pytest.raises(OSError, match="Bad Request"):
            ask(f"{s3}/t.csv")


@pytest.mark.parametrize("writer", ["to_csv", "to_parquet", "to_excel"])
@pytest.mark.parametrize(
    ("code", "kind"),
    [("ExpiredToken", OSError), ("InvalidRequest", OSError), ("AccessDenied", InputError)],
)
def test_only_a_lasting_refusal_is_bad_input(s3, intercept, writer, code, kind):
    content = io.BytesIO()
    getattr(FRAME, writer)(content, index=False)
    files.write_bytes(f"{s3}/t", content.getvalue())
    source = FileSource(f"{s3}/t", TableOptions(), {})
    files._cached_prefix.cache_clear()
    intercept(lambda request: refusal(400, code) if request.method == "GET" else None)
    with pytest.raises(kind):
        read(f"{s3}/t")
    with pytest.raises(kind):
        list(source.batches(["age"]))


@pytest.mark.parametrize("pack", [bytes, lambda content: gzip.compress(content, 1)])
def test_opening_a_file_fetches_only_its_start(s3, intercept, pack):
    numbers = np.random.default_rng(0).integers(10**15, size=200_000)
    content = pack(("a,b\n" + "".join(f"{n},{n}\n" for n in numbers) * 3).encode())
    files.write_bytes(f"{s3}/t.csv", content)
    ranges = fetched_ranges(intercept)
    FileSource(f"{s3}/t.csv", TableOptions(), {})
    assert 0 < sum(stop - start for start, stop in ranges) < len(content) / 3


def fetched_ranges(intercept):
    ranges = []
    intercept(lambda request: ranges.extend(request.range.ranges if request.range else []))
    return ranges


@pytest.mark.parametrize(("kept_bytes", "most_times"), [(2**24, 1), (2**18, 2.8)])
def test_a_table_is_fetched_once_or_else_to_hash_and_to_parse(
    s3, intercept, monkeypatch, kept_bytes, most_times
):
    monkeypatch.setattr(files, "_KEPT_BYTES", kept_bytes)
    monkeypatch.setattr(streams, "BLOCK_BYTES", 2**17)
    content = "a,b\n" + "".join(f"{n % 97},{n % 89}\n" for n in range(300_000))
    files.write_bytes(f"{s3}/t.csv", content.encode())
    ranges = fetched_ranges(intercept)
    preview(f"{s3}/t.csv", TableOptions(), None)
    with unchanged(f"{s3}/t.csv", fingerprint(f"{s3}/t.csv"), ThreadExecutor(1)):
        assert read(f"{s3}/t.csv").n_rows == 300_000
    assert 1 <= sum(stop - start for start, stop in ranges) / len(content) <= most_times


@pytest.mark.parametrize("name", ["t/part.csv", "t", "t/*.csv"])
def test_a_changed_object_of_the_same_size_is_fetched_again(s3, intercept, name):
    source, ranges, executor = f"{s3}/{name}", fetched_ranges(intercept), ThreadExecutor(1)
    found = set()
    for age in (31, 45):
        files.write_bytes(f"{s3}/t/part.csv", b"town,age\nAvon,%d\nBrill,27\n" % age)
        assert values(read(source))["age"] == [age, 27]
        found |= {fingerprint(source), fingerprint(source, executor)}
        files._cached_prefix.cache_clear()
        ranges.clear()
        assert {fingerprint(source), fingerprint(source, executor)} <= found
        assert not ranges
        assert values(read(source))["age"] == [age, 27]
    assert len(found) == 2


def test_a_delta_table(s3, tmp_path):
    write_deltalake(tmp_path, FRAME)
    DeltaTable(tmp_path).delete("age = 45")
    for name in files.list_files(str(tmp_path)):
        files.write_bytes(f"{s3}/{name}", (tmp_path / name).read_bytes())
    assert values(read(s3))["age"] == [31, 27]
