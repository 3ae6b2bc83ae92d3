"""Each case is a new process, since what matters is what happens before Prefect is imported."""

import os
import subprocess
import sys

import pytest

from simnet_dist.flows.settings import TELEMETRY_OFF

API = "http://127.0.0.1:1/api"
PROFILES = f"""
active = "plain"
[profiles.plain]
PREFECT_SERVER_ANALYTICS_ENABLED = "true"
[profiles.remote]
PREFECT_API_URL = "{API}"
"""


def evaluate(expression, folder, **variables):
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT_", "DO_NOT"))}
    code = f"import os; from simnet_dist.flows.settings import *; print({expression})"
    return subprocess.check_output(
        [sys.executable, "-c", f"{code}; assert 'prefect' not in sys.modules"],
        env=clean | {"PREFECT_HOME": str(folder), **variables},
        cwd=folder,
        text=True,
    ).strip()


@pytest.mark.parametrize(
    ("files", "variables", "expected"),
    [
        ({}, {}, False),
        ({}, {"PREFECT_API_URL": API}, True),
        ({"profiles.toml": PROFILES}, {}, False),
        ({"profiles.toml": PROFILES}, {"PREFECT_PROFILE": "remote"}, True),
        ({"profiles.toml": PROFILES.replace('"plain"', '"remote"')}, {}, True),
        ({"profiles.toml": "not toml"}, {}, False),
        ({"prefect.toml": f'api.url = "{API}"'}, {}, True),
        ({"pyproject.toml": f'tool.prefect.api.url = "{API}"'}, {}, True),
        ({".env": f"PREFECT_API_URL={API}"}, {}, True),
        ({".env": f"# PREFECT_API_URL={API}"}, {}, False),
    ],
)
@pytest.mark.slow
def test_an_api_is_found_wherever_prefect_looks(tmp_path, files, variables, expected):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert evaluate("prefect_api_configured()", tmp_path, **variables) == str(expected)


@pytest.mark.slow
def test_telemetry_is_off_unless_the_user_says_otherwise(tmp_path):
    switches = "{name: os.environ.get(name) for name in TELEMETRY_OFF}"
    assert evaluate(switches, tmp_path) == str(TELEMETRY_OFF)
    (tmp_path / "profiles.toml").write_text(PROFILES)
    users = {"DO_NOT_TRACK": "0", "PREFECT_SERVER_ANALYTICS_ENABLED": None}
    assert evaluate(switches, tmp_path, DO_NOT_TRACK="0") == str(TELEMETRY_OFF | users)
