"""The console's URLs. They are relative, so they also work below a reverse proxy's path prefix."""

from urllib.parse import urlencode

FLEET_URL = "fleet"


def build_model_url(model: str, week: str | None = None, version: str | None = None) -> str:
    parameters = {"model": model, "week": week, "version": version}
    return "./?" + urlencode({key: value for key, value in parameters.items() if value is not None})


def build_alert_url(model: str, alert_id: str) -> str:
    return "alert?" + urlencode({"model": model, "id": alert_id})


def build_json_url(url: str) -> str:
    return f"{url}{'&' if '?' in url else '?'}format=json"
