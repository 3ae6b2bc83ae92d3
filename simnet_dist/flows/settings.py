"""Read Prefect's settings without importing Prefect, which takes seconds."""

import os
import re
import sys
import tomllib
from pathlib import Path
from typing import Any

TELEMETRY_OFF = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}
_DOTENV_API = re.compile(r"^\s*(export\s+)?PREFECT_API_URL\s*=[ \t'\"]*\w", re.MULTILINE)


def switch_telemetry_off() -> None:
    """Switch Prefect's telemetry off, unless the environment or a profile sets it."""
    os.environ.update(unset_defaults(TELEMETRY_OFF))


def unset_defaults(defaults: dict[str, str]) -> dict[str, str]:
    """The defaults for which the user has no setting."""
    chosen = {*os.environ, *_active_profile()}
    return {name: value for name, value in defaults.items() if name not in chosen}


def prefect_api_configured() -> bool:
    """Whether the environment, the working folder or the active profile names an API."""
    if "prefect.context" in sys.modules:  # the caller may have changed settings in code
        from prefect.settings import get_current_settings

        return bool(get_current_settings().api.url)
    if "PREFECT_API_URL" in os.environ:
        return bool(os.environ["PREFECT_API_URL"])
    return bool(
        _DOTENV_API.search(_read(Path(".env")))
        or _lookup(Path("prefect.toml"), "api", "url")
        or _lookup(Path("pyproject.toml"), "tool", "prefect", "api", "url")
        or _active_profile().get("PREFECT_API_URL")
    )


def _active_profile() -> dict[str, Any]:
    home = os.environ.get("PREFECT_HOME") or "~/.prefect"
    path = os.environ.get("PREFECT_PROFILES_PATH") or os.path.join(home, "profiles.toml")
    profiles = Path(os.path.expanduser(path))
    name = os.environ.get("PREFECT_PROFILE") or _lookup(profiles, "active")
    return _lookup(profiles, "profiles", name) or {}


def _lookup(path: Path, *keys: str) -> Any:
    try:
        value: Any = tomllib.loads(_read(path))
    except tomllib.TOMLDecodeError:
        return None
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
