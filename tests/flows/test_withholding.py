"""The sentences that stand in for messages on Prefect's server."""

import json
import traceback

import pytest

from simnet_dist.errors import InputError, quote
from simnet_dist.flows.withholding import (
    WithheldError,
    describe_error,
    errors_restored,
    errors_withheld,
    metrics_without_cells,
)


@pytest.mark.parametrize(
    "cell", ["plain", "it's", "'both\" marks", "row 555", "column 'x'", "\\", "a\nb", "long" * 40]
)
def test_an_error_keeps_its_column_and_row_whatever_the_cell(cell):
    message = f"In city=Oslo/a.csv, row 1,207: the run's column 'age' holds {quote(cell)}, or 99."
    first, _ = describe_error(InputError(message)).split(". ")
    assert first == "InputError about row 1,207, column 'age'"


def test_of_a_librarys_error_only_the_kind_is_told():
    assert describe_error(KeyError("row 555")).startswith("KeyError. ")


def test_the_caller_gets_the_error_of_which_prefect_saw_no_cause():
    error = InputError("se" + "cret")
    with pytest.raises(WithheldError) as seen, errors_withheld():
        raise error from ValueError("se" + "cret")
    assert "secret" not in "".join(traceback.format_exception(seen.value))
    with pytest.raises(InputError) as raised, errors_restored():
        raise seen.value
    assert raised.value is error
    assert isinstance(error.__cause__, ValueError)


def test_metrics_keep_only_column_names_and_the_keys_that_their_own_section_declares():
    table = {"columns": [{"name": "age", "levels": ["secret"]}], "target": None}
    dann = {"kernel": "gower", "never_predicted": [555, "secret"], "trials": 4}
    outliers = {"kernel": "secret", "columns": ["age"], "new": [555]}
    shown = metrics_without_cells({"ingest": table, "dann": dann, "outliers": outliers})
    assert not any(cell in json.dumps(shown) for cell in ("secret", "555"))
    assert (shown["dann"]["kernel"], shown["dann"]["trials"]) == ("gower", 4)
    assert shown["outliers"]["columns"] == ["age"]
