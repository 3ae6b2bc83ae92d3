PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
EXTRAS := --extra cluster --extra delta --extra excel --extra s3 --extra sql --extra stats

.PHONY: demo test test-quick test-deploy test-peers test-package test-lowest lint bench bench-scale bench-gpu pins reference

.venv/installed: pyproject.toml requirements/dev.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c requirements/dev.txt uv
	$(INSTALL) --python $(BIN)/python -r requirements/dev.txt -e .
	touch $@

# scikit-learn-extra's wheels need NumPy 1 and Python 3.11, so it gets an environment of its own.
.venv-peers/installed: .venv/installed requirements/peers.txt
	$(BIN)/uv venv --quiet --clear --python 3.11 .venv-peers
	$(INSTALL) --python .venv-peers/bin/python -r requirements/peers.txt -e '.[sklearn-extra]'
	touch $@

# PyTorch comes through pip, whose settings can point to a CPU build. Groups need pip 25.1.
.venv/bench-installed: .venv/installed requirements/bench.txt
	$(INSTALL) --python $(BIN)/python -r requirements/bench.txt 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --group torch
	touch $@

demo: .venv/installed
	$(BIN)/python scripts/demo_table.py demo/flights.csv
	$(BIN)/simnet run demo/flights.csv --target arrival --matrix always --prefect --force --out demo/run

test: .venv/installed
	$(BIN)/pytest -n 2

# About a minute, without Dask workers or a browser.
test-quick: .venv/installed
	$(BIN)/pytest -n 2 -m 'not slow and not deploy'

test-deploy: .venv/installed
	$(BIN)/pytest -m deploy

test-peers: .venv-peers/installed
	.venv-peers/bin/python -c 'import sklearn_extra.cluster'
	.venv-peers/bin/python -m pytest tests/peers tests/network/test_layer.py

test-package: .venv/installed
	scripts/check-package.sh

test-lowest: .venv/installed
	scripts/check-lowest.sh

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/bench-installed .venv-peers/installed
	$(BIN)/python -m benchmarks.gower --plot docs/images/speed.png
	$(BIN)/python -m benchmarks.medoids --extra-python .venv-peers/bin/python
	$(BIN)/python -m benchmarks.groups
	$(BIN)/python -m benchmarks.neighbors
	$(BIN)/python -m benchmarks.words
	$(BIN)/python -m benchmarks.match
	$(BIN)/python -m benchmarks.lookalikes
	$(BIN)/python -m benchmarks.splits
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.commands flow
	$(BIN)/python -m benchmarks.ingest
	$(BIN)/python -m benchmarks.dann_speed
	$(BIN)/python -m benchmarks.dry_run
	$(BIN)/python -m benchmarks.duplicates
	$(BIN)/python -m benchmarks.impute
	$(BIN)/python -m benchmarks.outliers
	$(BIN)/python -m benchmarks.outliers rare shuffled planted --set-aside
	$(BIN)/python -m benchmarks.boosting
	$(BIN)/python -m benchmarks.explanations
	$(BIN)/python -m benchmarks.survey

bench-scale: .venv/installed
	$(BIN)/python -m benchmarks.network_scale
	$(BIN)/python -m benchmarks.duplicates ten-million
	$(BIN)/python -m benchmarks.neighbors command
	$(BIN)/python -m benchmarks.scale matrix
	$(BIN)/python -m benchmarks.scale tasks
	$(BIN)/python -m benchmarks.scale driver
	$(BIN)/python -m benchmarks.scale rows
	$(BIN)/python -m benchmarks.replay check run 1000000
	$(BIN)/python -m benchmarks.nightly

# The extra is for newer Pythons, on which requirements/dev.txt leaves it out.
bench-gpu: .venv/installed
	$(INSTALL) --python $(BIN)/python -e '.[cuda]' --group torch
	$(BIN)/pytest -m '' tests/cuda
	$(BIN)/python -m benchmarks.gpu

reference: .venv/installed
	$(BIN)/python scripts/write_reference.py

pins: .venv/installed
	$(COMPILE) pyproject.toml $(EXTRAS) --group dev -o requirements/dev.txt
	$(COMPILE) pyproject.toml $(EXTRAS) -c requirements/dev.txt -o requirements/runtime.txt
	$(COMPILE) --group bench -c requirements/dev.txt -o requirements/bench.txt
	$(BIN)/uv pip compile --quiet --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --extra sklearn-extra --group peers -o requirements/peers.txt
