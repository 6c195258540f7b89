"""The one script that every page inlines, and the policy that allows no other."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files

SCRIPT = (files("monitor.report") / "templates/page.js").read_text("utf-8")
_SCRIPT_DIGEST = b64encode(sha256(SCRIPT.encode()).digest()).decode()
CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{_SCRIPT_DIGEST}'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
)
