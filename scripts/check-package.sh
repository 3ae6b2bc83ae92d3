#!/usr/bin/env bash
# Install the package as a user would, outside the checkout, and run it: from the wheel and from a
# git URL, on Python 3.11 and on a newer one, whose zarr and scikit-learn differ.
set -euo pipefail
root="$(cd "$(dirname "$0")/.." && pwd)"
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
uv="$root/.venv/bin/uv"

find_python() {
  local pyenv="${PYENV_ROOT:-$HOME/.pyenv}"
  for python in "python$1" "$pyenv"/versions/"$1".*/bin/python; do
    "$python" -c 'import sys; print(sys.executable)' 2>/dev/null && return
  done
  "$uv" python install --quiet "$1" && "$uv" python find "$1"
}

run_from() {
  "$1/bin/simnet" run flights.csv --target arrival -k 4 --out "$2" --quiet
  "$1/bin/simnet" predict "$2" flights.csv --out "$2.csv" --quiet
  "$1/bin/simnet" status "$2" --verify --quiet
  test -s "$2/report.html"
}

# Root ignores permissions, so the install is mounted read-only, and the home is unwritable too.
run_read_only() {
  export -f run_from
  unshare --map-root-user --mount bash -euc \
    'mount --bind -o ro "$1" "$1"; HOME="$1" XDG_CACHE_HOME="$1" run_from "$1" "$2"' _ "$@"
}

"$uv" build --quiet --wheel --out-dir "$work" "$root"
"$root/.venv/bin/python" "$root/scripts/demo_table.py" "$work/all.csv"
cd "$work"
head -n 601 all.csv > flights.csv

for version in 3.11 3.13; do
  env="$work/python$version"
  "$(find_python $version)" -m venv "$env"
  pip=("$env/bin/python" -m pip --quiet --disable-pip-version-check)

  echo "Python $version: the wheel, read-only"
  "${pip[@]}" install -c "$root/requirements/runtime.txt" "$work"/*.whl
  test -f "$env"/lib/python*/site-packages/simnet_dist/py.typed
  run_read_only "$env" "wheel$version"

  echo "Python $version: a missing extra is named"
  for case in "s3 s3://bucket/table.csv" "excel table.xlsx"; do
    read -r extra table <<< "$case"
    "$root/.venv/bin/python" -c 'import openpyxl; openpyxl.Workbook().save("table.xlsx")'
    message="$(AWS_EC2_METADATA_DISABLED=true AWS_ENDPOINT_URL=http://127.0.0.1:9 \
      AWS_ACCESS_KEY_ID=dummy AWS_SECRET_ACCESS_KEY=dummy \
      "$env/bin/simnet" inspect "$table" 2>&1 || true)"
    grep -qF "simnet-dist[$extra]" <<< "$message" || { echo "$message"; exit 1; }
  done

  echo "Python $version: a git URL"
  "${pip[@]}" uninstall --yes simnet-dist
  "${pip[@]}" install "git+file://$root"
  run_from "$env" "git$version"
done

echo "Each Python reads the other's run folder"
python3.11/bin/simnet predict git3.13 flights.csv --out crossed.csv --quiet
python3.13/bin/simnet status git3.11 --verify --quiet
