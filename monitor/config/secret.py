"""Reads secrets from the location in a `KEY_env` or `KEY_file` setting."""

import os
from pathlib import Path

from monitor.util.errors import MonitorError


def read_secret(key: str, variable_name: str | None, file_path: str | None) -> str:
    """Return the secret in `variable_name` or `file_path`; raise MonitorError if it is missing.

    Errors name only the setting `key`, in case the secret itself was entered as its location.
    """
    if variable_name:
        if secret := os.environ.get(variable_name):
            return secret
        raise MonitorError(f"the environment variable that `{key}_env` names is not set")
    try:
        secret = Path(file_path or "").read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", "it is not text")
        raise MonitorError(f"cannot read the file that `{key}_file` names: {cause}") from None
    if not secret:
        raise MonitorError(f"the file that `{key}_file` names is empty")
    return secret
