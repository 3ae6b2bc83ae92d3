#!/usr/bin/env bash
# Install the lowest versions that pyproject.toml allows, and run what depends on each of them.
set -euo pipefail
root="$(cd "$(dirname "$0")/.." && pwd)"
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
uv="$root/.venv/bin/uv"
cd "$work"

"$uv" venv --quiet --python "$root/.venv/bin/python" env
"$uv" pip install --quiet --python env/bin/python --resolution lowest-direct \
  --requirements "$root/pyproject.toml" --extra cluster --extra delta --extra excel --extra s3 --extra sql --extra stats "$root"
"$root/.venv/bin/python" "$root/scripts/demo_table.py" all.csv
head -n 601 all.csv > flights.csv
timeout 600 env/bin/python "$root/scripts/smoke_test.py" flights.csv "$root/.venv/bin/moto_server"
