"""The routes of the read-only console: the fleet, a model by week and version, and an alert."""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from http import HTTPStatus

import msgspec

from monitor.config import Config, Model
from monitor.domain.alerts import Alert
from monitor.query.snapshot import CountsSnapshot, ReadCache
from monitor.query.status import read_status
from monitor.report import alert_page, fleet_page, links, render
from monitor.report.fleet_page import FleetEntry
from monitor.report.model_state import ModelState, PipelineHealth, derive_state
from monitor.report.review import Review, build_current_review, build_weekly_review
from monitor.report.review_record import build_review_record
from monitor.server.cpu_budget import CpuBudget
from monitor.server.health_cache import HealthCache
from monitor.server.web import THREAD_COUNT, Response, Route
from monitor.stats import calendar
from monitor.stats.nowcast.calibration import Calibration
from monitor.store.database import Database
from monitor.store.reading import ModelReader
from monitor.util.errors import MonitorError, UnavailableError
from monitor.util.formatting import format_span
from monitor.util.times import WEEK

log = logging.getLogger(__name__)

CACHE_SECONDS = 30  # for the figures; a change of state shows at once
MAX_CACHED_PAGES = 32
RENDER_SHARE, RENDER_BURST_SECONDS = 0.2, 15  # of CPU time, so that a crawler cannot starve ingest
MAX_WAITING_REQUESTS = THREAD_COUNT - 2  # the other threads stay free for probes and scrapes

Query = Mapping[str, str]


class PageError(MonitorError):
    """A request that gets an error page. `state` is that of the requested model, if known."""

    def __init__(self, status: HTTPStatus, message: str, state: ModelState | None = None) -> None:
        super().__init__(message)
        self.status, self.state = status, state


class Console:
    """Renders one page at a time, so that viewers starve neither ingest nor the other routes.

    `get_pipeline_health` takes a model name, and is called on the HTTP threads.
    """

    def __init__(
        self,
        config: Config,
        database: Database,
        health_cache: HealthCache,
        get_pipeline_health: Callable[[str], PipelineHealth],
    ) -> None:
        self._config, self._database = config, database
        self._health_cache, self._get_pipeline_health = health_cache, get_pipeline_health
        self._cache: dict[Hashable, tuple[float, Response]] = {}  # with the monotonic expiry
        self.calibrations: Mapping[str, Calibration | None] = {}  # those of /metrics, by model
        self._render_lock = threading.Lock()
        self._render_budget = CpuBudget(RENDER_SHARE, RENDER_BURST_SECONDS)
        self._request_slots = threading.Semaphore(MAX_WAITING_REQUESTS)

    @property
    def routes(self) -> dict[str, Route]:
        pages = {"/": self._serve_root, "/fleet": self._serve_fleet, "/alert": self._serve_alert}
        return {path: partial(self._handle_request, serve) for path, serve in pages.items()}

    def serve_unknown_path(self, query: Query) -> Response:
        error = PageError(HTTPStatus.NOT_FOUND, "there is no such page")
        return self._build_error_response(query, error, link_prefix="/")

    def _handle_request(self, serve: Route, query: Query) -> Response:
        try:
            if not self._request_slots.acquire(blocking=False):
                raise UnavailableError("too many requests are waiting for a page; try again")
            try:
                return serve(query)
            finally:
                self._request_slots.release()
        except PageError as error:
            return self._build_error_response(query, error)
        except MonitorError as error:
            log.warning("cannot serve a page: %s", error)
            page_error = PageError(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
            return self._build_error_response(query, page_error)

    def _serve_root(self, query: Query) -> Response:
        """Serve the requested model; without one, the only model or else the fleet."""
        if "model" not in query and len(self._config.models) > 1:
            return self._serve_fleet(query)
        week_name, version = query.get("week"), query.get("version")

        def render_review(snapshot: CountsSnapshot, state: ModelState) -> Response:
            review = _build_review(snapshot, state, week_name, version)
            if _is_json(query):
                return _build_json_response(build_review_record(review))
            return _build_html_response(render.render_html(review))

        return self._serve_cached(query, ("review", week_name, version), render_review)

    def _serve_alert(self, query: Query) -> Response:
        """Serve the alert with the `id`, or the newest of the `kind`, preferring an open one."""
        alert_id, kind = query.get("id"), query.get("kind")

        def render_alert(snapshot: CountsSnapshot, state: ModelState) -> Response:
            alert = _find_alert(snapshot.reader.read_alerts(), alert_id, kind, state)
            if _is_json(query):
                return _build_json_response(alert_page.build_alert_record(snapshot, alert))
            return _build_html_response(alert_page.render_alert_page(snapshot, alert, state))

        return self._serve_cached(query, ("alert", alert_id, kind), render_alert)

    def _serve_fleet(self, query: Query) -> Response:
        entries = list(map(self._read_entry, self._config.models.values()))
        if _is_json(query):
            return _build_json_response(fleet_page.build_fleet_record(entries))
        return _build_html_response(fleet_page.render_fleet_page(entries, int(time.time())))

    def _read_entry(self, model: Model) -> FleetEntry:
        """Return the model's current state. Only an unavailable database raises."""
        pipeline = self._get_pipeline_health(model.name)
        inputs, count_conditions = self._health_cache.get_last_health(model, may_read=True)
        with self._database.read() as connection:
            reader = ModelReader(connection, model)
            alerts = [alert for alert in reader.read_alerts() if alert.ended_at is None]
            try:
                status = read_status(reader)
            except UnavailableError:
                raise
            except Exception as error:  # a corrupt evaluator state must not hide the other models
                status, pipeline = None, pipeline._replace(evaluation_error=type(error).__name__)
        state = derive_state(status, alerts, inputs, count_conditions, time.time(), pipeline)
        return FleetEntry(model.name, state, inputs)

    def _serve_cached(
        self,
        query: Query,
        page_key: Hashable,
        render_page: Callable[[CountsSnapshot, ModelState], Response],
    ) -> Response:
        """Return the cached response if the model's state is unchanged, or else render it."""
        model = self._find_model(query.get("model"))
        state = self._read_entry(model).state
        conditions = [(one.name, one.alert.id if one.alert else None) for one in state.conditions]
        key = (model.name, page_key, _is_json(query), *conditions)
        if response := self._get_cached_response(key):
            return response
        with self._render_lock:
            if response := self._get_cached_response(key):  # rendered during the wait
                return response
            try:
                with self._render_budget.spend(), self._database.read() as connection:
                    reader = ModelReader(connection, model)
                    cache = ReadCache(calibration=self.calibrations.get(model.name))
                    response = render_page(CountsSnapshot(reader, cache=cache), state)
            except MonitorError:
                raise
            except Exception as error:  # the state is what matters most, and is still shown
                log.exception("rendering a page of model %s failed", model.name)
                message = f"rendering raised {type(error).__name__}; see the monitor's log"
                raise PageError(HTTPStatus.INTERNAL_SERVER_ERROR, message, state) from None
            now = time.monotonic()
            unexpired = [entry for entry in self._cache.items() if entry[1][0] > now]
            self._cache = dict(
                [*unexpired, (key, (now + CACHE_SECONDS, response))][-MAX_CACHED_PAGES:]
            )
            return response

    def _get_cached_response(self, key: Hashable) -> Response | None:
        expires_at, response = self._cache.get(key, (0, None))
        return response if time.monotonic() < expires_at else None

    def _find_model(self, name: str | None) -> Model:
        try:
            return self._config.select_model(name)
        except MonitorError as error:
            raise PageError(HTTPStatus.NOT_FOUND, str(error)) from None

    def _build_error_response(
        self, query: Query, error: PageError, link_prefix: str = ""
    ) -> Response:
        if _is_json(query):
            return _build_json_response({"error": str(error)})._replace(status=error.status)
        urls = {"All models": link_prefix + links.FLEET_URL}
        if (model_name := query.get("model", "")) in self._config.models:
            urls[f"Status of {model_name}"] = link_prefix + links.build_model_url(model_name)
        html = render.render_error_page(error.status, str(error), urls, error.state)
        return _build_html_response(html)._replace(status=error.status)


def _build_review(
    snapshot: CountsSnapshot, state: ModelState, week_name: str | None, version: str | None
) -> Review:
    """Return the review of the week, or the current one. Raises `PageError` for an unknown one."""
    try:
        snapshot = snapshot.select_version(version)
        week = None if week_name is None else calendar.parse_week(week_name)
    except (MonitorError, ValueError) as error:
        raise PageError(HTTPStatus.NOT_FOUND, str(error)) from None
    if week is None:
        return build_current_review(snapshot, state)
    extent = snapshot.extent
    if not extent or not extent[0] - WEEK < week < max(extent[1], snapshot.timeline.now):
        stored = f"; those that are stored run from {format_span(*extent)}" if extent else ""
        message = f"there are no predictions in {calendar.format_week(week)}{stored}"
        raise PageError(HTTPStatus.NOT_FOUND, message)
    return build_weekly_review(snapshot, week, state)


def _find_alert(
    alerts: list[Alert], alert_id: str | None, kind: str | None, state: ModelState
) -> Alert:
    candidates = [
        alert for alert in alerts if (alert.id == alert_id if alert_id else alert.kind == kind)
    ]
    if not candidates:
        raise PageError(HTTPStatus.NOT_FOUND, "this model has no such alert", state)
    return max(candidates, key=lambda alert: (alert.ended_at is None, alert.started_at))


def _is_json(query: Query) -> bool:
    return query.get("format") == "json"


def _build_html_response(html: str) -> Response:
    return Response(html.encode(), "text/html; charset=utf-8")


def _build_json_response(record: object) -> Response:
    """NaN is encoded as null."""
    body = msgspec.json.encode(record, enc_hook=lambda value: value.tolist())
    return Response(body, "application/json")
