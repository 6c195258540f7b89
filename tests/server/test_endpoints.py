import itertools
import json
import subprocess
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sklearn import metrics as sklearn_metrics

from monitor.app.replay import replay_batch
from monitor.cli import main
from monitor.config.load import parse_config
from monitor.demo.traffic import REGIMES, SimulatedVersion, SimulationConfig, TrafficGenerator
from monitor.domain.alerts import SEVERITIES, Alert
from monitor.domain.records import Batch, Partition
from monitor.domain.timeline import InputLoss
from monitor.evaluation.model_evaluator import ModelEvaluator
from monitor.server import catalogue, endpoints, exporter
from monitor.server.endpoints import Endpoints
from monitor.server.reference import compute_series_bound
from monitor.server.worker_status import WorkerStatus
from monitor.store.database import Database
from monitor.util.errors import MonitorError
from monitor.util.times import DAY, HOUR, MICROS_PER_SECOND, format_time
from monitor.verdict.status import STATES
from tests.servers import find_program

WORLD = SimulationConfig(
    daily_volume=4_000,
    prevalence=0.1,
    horizon=4 * DAY,
    delay_factor=0.15,
    labelling=REGIMES["review"],
    versions=(SimulatedVersion("v1"), SimulatedVersion("v2", start=10 * DAY, shadow=True)),
)
COST_CONFIG = '[models.fraud.cost]\ncurrency = "EUR"\nfp = 5\nfn = 20'
LAST_DAY_LABELS = {"model": "fraud", "version": "v1", "span": "24h", "ending": "now"}
READY_STATUS = WorkerStatus(is_ready=True)


@contextmanager
def serve_models(directory, text, batch=None):
    """Replay `batch` into each model of the config `text`, and serve them on a free port."""
    text += '\n[serve]\nlisten = "127.0.0.1:0"\n'
    (directory / "monitor.toml").write_text(text)
    config, url = parse_config(text), f"sqlite:///{directory}/monitor.db"
    with Database(url) as database, closing(Endpoints(config, database)) as running_endpoints:
        evaluators = []
        for model in config.models.values():
            replay_batch(database, model, batch or Batch.empty(model))
            evaluators.append(
                ModelEvaluator.load(database, model, config.serve.longest_span_seconds)
            )
        running_endpoints.start()
        running_endpoints.publish(evaluators, READY_STATUS)
        options = ["--config", str(directory / "monitor.toml"), "--database", url]
        yield SimpleNamespace(
            endpoints=running_endpoints,
            evaluators=evaluators,
            config=config,
            database=database,
            options=options,
        )


@pytest.fixture(scope="module")
def populated_monitor(tmp_path_factory):
    batch, truth = TrafficGenerator(WORLD).generate_until(16.3 * DAY)
    with serve_models(
        tmp_path_factory.mktemp("serve"), WORLD.build_config_text(COST_CONFIG), batch
    ) as running_monitor:
        running_monitor.truth = truth
        yield running_monitor


@pytest.fixture
def monitor(populated_monitor):
    populated_monitor.endpoints.publish(populated_monitor.evaluators, READY_STATUS)
    return populated_monitor


@pytest.fixture(autouse=True)
def disable_budget_and_fail_on_logged_exception(monkeypatch, caplog):
    monkeypatch.setattr(exporter, "COUNTS_SHARE", 1e9)
    monkeypatch.setattr(exporter, "ESTIMATES_SHARE", 1e9)
    yield
    assert not [record for record in caplog.get_records("call") if record.exc_info]


def fetch_path(monitor, path):
    """Return the status, body and headers of a GET request, also for an error status."""
    try:
        response = urlopen(monitor.endpoints.url + path)
    except HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode(), response.headers


class Scrape:
    """One scrape of /metrics. Calling it returns the value of the only matching sample."""

    def __init__(self, monitor):
        self.text = fetch_path(monitor, "/metrics")[1]
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def find_samples(self, name, **labels):
        """Return the samples of `confusion_{name}` whose labels include `labels`."""
        name = f"confusion_{name}"
        return [
            sample
            for sample in self.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def __call__(self, name, **labels):
        (sample,) = self.find_samples(name, **labels)
        return sample.value

    def assert_valid(self):
        """Assert that promtool accepts the text, and that no series is repeated."""
        command = [find_program("promtool", "prometheus"), "check", "metrics"]
        result = subprocess.run(command, input=self.text, text=True, capture_output=True)
        assert (result.returncode, result.stdout + result.stderr) == (0, "")
        series = [(sample.name, *sorted(sample.labels.items())) for sample in self.samples]
        assert len(set(series)) == len(series)


def test_every_metric_of_the_catalogue_is_exported_and_passes_promtool(monitor):
    lag = {Partition("predictions", 0): 3}
    status = replace(READY_STATUS, lag=lag, last_commit=1, sweep_seconds=1)
    monitor.endpoints.publish(monitor.evaluators, replace(status, paused_inputs={"t": "cause"}))
    scrape = Scrape(monitor)
    scrape.assert_valid()
    expected = set(catalogue.CATALOGUE) - {
        catalogue.ALERT_INFO,
        catalogue.ALERT_RATE,  # these two need an open alert: see test_alert_context.py
        catalogue.ALERT_RATE_INTERVAL,
        catalogue.LAST_LOSS,
        catalogue.CATCH_UP_LAG,
        catalogue.UNOBSERVED,  # this and the actions are in test_money_samples.py
        *(metric for metric in catalogue.CATALOGUE if "action" in metric.labels),
        *(metric for metric in catalogue.CATALOGUE if "webhook" in metric.labels),
        *(metric for metric in catalogue.CATALOGUE if "limit" in metric.labels),
    }
    assert {sample.name for sample in scrape.samples} == {metric.name for metric in expected}
    assert {label for sample in scrape.samples for label in sample.labels} <= set(catalogue.LABELS)
    assert {sample.labels["rate"] for sample in scrape.find_samples("baseline")} == set(
        catalogue.BASELINE_RATES
    )
    assert set(STATES) < set(catalogue.VERDICTS)


def test_a_settled_span_has_the_rates_of_scikit_learn(monitor):
    scrape, labels = Scrape(monitor), LAST_DAY_LABELS | {"span": "7d", "ending": "settled"}
    end = int(scrape("settled_timestamp_seconds"))
    in_span = pl.col("ts").is_between(
        (end - 7 * DAY) * MICROS_PER_SECOND, end * MICROS_PER_SECOND, closed="left"
    )
    actual, predicted = monitor.truth.filter(in_span, version="v1").select("actual", "predicted")
    expected = {
        "precision": sklearn_metrics.precision_score(actual, predicted),
        "recall": sklearn_metrics.recall_score(actual, predicted),
        "specificity": sklearn_metrics.recall_score(actual, predicted, pos_label=0),
        "fpr": 1 - sklearn_metrics.recall_score(actual, predicted, pos_label=0),
        "f1": sklearn_metrics.f1_score(actual, predicted),
        "accuracy": sklearn_metrics.accuracy_score(actual, predicted),
        "prevalence": actual.mean(),
        "flag_rate": predicted.mean(),
        "predictions": len(actual),
        "cost": (sklearn_metrics.confusion_matrix(actual, predicted) * [[0, 5], [20, 0]]).sum(),
        "label_completeness_ratio": 1,
    }
    assert {name: scrape(name, **labels) for name in expected} == pytest.approx(expected)


def test_an_unsettled_span_matches_the_matrix_command(monitor, capsys):
    scrape = Scrape(monitor)
    end = (int(scrape("clock_timestamp_seconds")) // HOUR + 1) * HOUR
    period = ["--from", format_time(end - DAY), "--to", format_time(end)]
    main(["matrix", "--json", "--split", "version", *period, *monitor.options])
    row = json.loads(capsys.readouterr().out)[0]
    assert scrape("recall", **LAST_DAY_LABELS) == pytest.approx(row["estimate"]["recall"], abs=1e-5)
    assert scrape("recall_so_far", **LAST_DAY_LABELS) == pytest.approx(row["recall"], abs=1e-5)
    assert scrape("cell_so_far", actual="1", predicted="0", **LAST_DAY_LABELS) == row["fn"]
    assert scrape("unlabelled_predictions", **LAST_DAY_LABELS) == row["unlabelled"]
    low, high = (
        scrape("interval", figure="recall", bound=bound, **LAST_DAY_LABELS)
        for bound in ("low", "high")
    )
    assert low < scrape("recall", **LAST_DAY_LABELS) < high < row["recall"]
    assert 0 < scrape("label_completeness_ratio", **LAST_DAY_LABELS) < 1


def test_undefined_rates_are_absent(tmp_path):
    world = replace(WORLD, labelling=REGIMES["daily_file"], daily_volume=300)
    only_positives = TrafficGenerator(world).generate_until(9 * DAY).batch
    with serve_models(tmp_path, WORLD.build_config_text(), only_positives) as monitor:
        scrape = Scrape(monitor)
    assert scrape("precision_so_far", **LAST_DAY_LABELS | {"span": "7d"}) == 1
    assert not scrape.find_samples("precision", span="7d") and not scrape.find_samples("fpr_so_far")
    assert 0 < scrape("flag_rate", **LAST_DAY_LABELS) < 0.2
    assert np.isfinite([sample.value for sample in scrape.samples]).all()


def test_a_model_with_no_records_is_learning_and_has_no_rates(tmp_path):
    with serve_models(tmp_path, "[models.fraud]") as monitor:
        scrape = Scrape(monitor)
    scrape.assert_valid()
    assert scrape("verdict") == catalogue.VERDICTS["learning"]
    assert scrape("predictions", span="24h", ending="now") == 0
    assert not scrape.find_samples("recall") and not scrape.find_samples("recall_so_far")


def test_a_multiclass_model_has_rates_for_each_class(tmp_path):
    world = SimulationConfig(daily_volume=500, prevalence=0.2, other_classes=(3, 1), horizon=DAY)
    batch, truth = TrafficGenerator(world).generate_until(3 * DAY)
    with serve_models(tmp_path, world.build_config_text(), batch) as monitor:
        scrape = Scrape(monitor)
    scrape.assert_valid()
    truth = truth.filter(
        pl.col("ts") < int(scrape("settled_timestamp_seconds")) * MICROS_PER_SECOND
    )
    recalls = [
        sample.value for sample in scrape.find_samples("recall", span="7d", ending="settled")
    ]
    assert recalls == pytest.approx(
        sklearn_metrics.recall_score(*truth["actual", "predicted"], average=None)
    )


def test_no_input_exceeds_the_bound_or_breaks_the_format(tmp_path):
    batch = TrafficGenerator(WORLD).generate_until(6 * DAY).batch
    names = ["all", 'a"b\\c\nd', "x" * 150 + "1", "x" * 150 + "2", *map(str, range(300))]
    version = pl.Series(np.resize(names, batch.predictions.height))
    batch = replace(batch, predictions=batch.predictions.with_columns(version=version))
    with serve_models(tmp_path, WORLD.build_config_text(COST_CONFIG), batch) as monitor:
        evaluator = ModelEvaluator.load(monitor.database, monitor.evaluators[0].model, 28 * DAY)
        evaluator.alerts = [
            Alert("fraud", kind, 0, 0, name * 2_000, subject=name)
            for kind in SEVERITIES
            for name in names
        ]
        lag = {Partition("other", number): number for number in range(5_000)}
        monitor.endpoints.publish([evaluator], replace(READY_STATUS, lag=lag))
        scrape = Scrape(monitor)
    scrape.assert_valid()
    assert len(scrape.samples) <= compute_series_bound(monitor.config)
    assert (
        len(
            {
                sample.labels["version"]
                for sample in scrape.find_samples("predictions", ending="now")
            }
        )
        <= 4
    )
    assert {sample.labels["kind"] for sample in scrape.find_samples("alert_info")} == set(
        SEVERITIES
    )
    assert (
        max(len(value) for sample in scrape.samples for value in sample.labels.values())
        == catalogue.MAX_TEXT
    )
    assert scrape("worker_lag_records") == sum(lag.values())


def test_a_backlog_suppresses_alerts_and_a_follower_exports_no_model(monitor):
    assert len(Scrape(monitor).find_samples("alert_firing")) == len(SEVERITIES)
    monitor.endpoints.publish(
        monitor.evaluators, replace(READY_STATUS, lag={Partition("labels", 0): 50_000})
    )
    assert Scrape(monitor)("verdict") == catalogue.VERDICTS["catching_up"]
    assert not Scrape(monitor).find_samples("alert_firing")
    monitor.endpoints.publish([], replace(READY_STATUS, is_leader=False))
    assert not [sample for sample in Scrape(monitor).samples if "model" in sample.labels]


def test_a_model_that_reads_older_records_than_the_others_is_catching_up(monitor):
    monitor.endpoints.publish(
        monitor.evaluators, replace(READY_STATUS, catch_up_lag={"fraud": 50_000})
    )
    assert Scrape(monitor)("verdict") == catalogue.VERDICTS["catching_up"]
    assert Scrape(monitor)("catch_up_lag_records", model="fraud") == 50_000


def test_the_time_of_the_latest_loss_is_exported(monitor, monkeypatch):
    (evaluator,) = monitor.evaluators
    losses = tuple(InputLoss("predictions", 0, HOUR, 5, recorded_at=at) for at in (900, 700))
    monkeypatch.setattr(evaluator, "timeline", replace(evaluator.timeline, losses=losses))
    monitor.endpoints.publish(monitor.evaluators, READY_STATUS)
    assert Scrape(monitor)("last_loss_timestamp_seconds", model="fraud") == 900


def test_a_settled_span_that_overlaps_a_loss_is_absent(monitor, monkeypatch):
    (evaluator,) = monitor.evaluators
    start = evaluator.timeline.get_settled_boundary(evaluator.model) - 3 * DAY
    losses = (InputLoss("predictions", start, start + HOUR),)
    monkeypatch.setattr(evaluator, "timeline", replace(evaluator.timeline, losses=losses))
    monitor.endpoints.publish(monitor.evaluators, READY_STATUS)
    samples = Scrape(monitor).find_samples("predictions", ending="settled")
    assert {sample.labels["span"] for sample in samples} == {"1h", "24h"}


@pytest.mark.parametrize(("delay_seconds", "expected"), [(0, True), (8 * HOUR, False)])
def test_waiting_for_late_predictions_is_not_catching_up(monitor, delay_seconds, expected):
    (evaluator,) = monitor.evaluators
    delayed_evaluator = SimpleNamespace(
        model=evaluator.model,
        timeline=evaluator.timeline,
        progress=evaluator.progress._replace(
            evaluated_until=evaluator.progress.newest_time - 8 * HOUR
        ),
        evaluation_delay_seconds=delay_seconds,
    )
    assert endpoints._is_catching_up(delayed_evaluator, READY_STATUS, time.time()) == expected


def test_verdict_codes_are_distinct_and_the_released_ones_are_unchanged():
    released = (
        *("healthy", "learning", "too_little_data", "catching_up", "volume_shift"),
        *("shift_unconfirmed", "class_mix_shift", "label_gap", "model_degraded"),
    )
    assert [catalogue.VERDICTS[verdict] for verdict in released] == list(range(9))
    assert len(set(catalogue.VERDICTS.values())) == len(catalogue.VERDICTS)


def test_models_are_rendered_round_robin_when_the_budget_is_exhausted(tmp_path, monkeypatch):
    batch = TrafficGenerator(replace(WORLD, daily_volume=50)).generate_until(DAY).batch
    with serve_models(tmp_path, "[models.a]\n[models.b]") as monitor:
        clock_ticks = itertools.count(time.monotonic())  # rendering a model now takes one second
        monkeypatch.setattr(
            exporter, "time", SimpleNamespace(monotonic=lambda: next(clock_ticks), time=time.time)
        )
        monkeypatch.setattr(exporter, "COUNTS_SHARE", 0.9)
        totals_by_iteration = []
        for predictions in (
            batch.predictions[:10],
            batch.predictions[10:20],
            batch.predictions[20:30],
        ):
            for evaluator in monitor.evaluators:
                replay_batch(
                    monitor.database, evaluator.model, Batch(predictions, batch.labels.clear())
                )
                evaluator.refresh_state(monitor.database)
            monitor.endpoints.publish(monitor.evaluators, READY_STATUS)
            totals_by_iteration.append(
                [sample.value for sample in Scrape(monitor).find_samples("predictions_read_total")]
            )
    assert totals_by_iteration == [[10, 0], [10, 20], [30, 20]]


def test_an_outage_fails_readiness_and_a_hang_fails_liveness(monitor, monkeypatch):
    assert fetch_path(monitor, "/readyz")[0] == fetch_path(monitor, "/healthz")[0] == 200
    monitor.endpoints.publish(
        monitor.evaluators, replace(READY_STATUS, problem="no broker answers")
    )
    assert fetch_path(monitor, "/readyz")[:2] == (503, "no broker answers\n")
    assert fetch_path(monitor, "/healthz")[0] == 200 and Scrape(monitor)("worker_ready") == 0
    hung_time = time.monotonic() + endpoints.LIVENESS_TIMEOUT_SECONDS + 1
    monkeypatch.setattr(endpoints, "time", SimpleNamespace(monotonic=lambda: hung_time))
    assert fetch_path(monitor, "/healthz")[0] == 503


def test_the_status_page_is_cached_until_the_state_changes(monitor, monkeypatch):
    status, page, headers = fetch_path(monitor, "/?model=fraud")
    assert status == 200 and "fraud" in page and "<svg" in page
    policy = headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "script-src 'sha256-" in policy
    monkeypatch.setattr("monitor.report.render.render_html", lambda _: "rendered again")
    assert fetch_path(monitor, "/?model=fraud")[1] == page
    monitor.endpoints.publish(monitor.evaluators, replace(READY_STATUS, problem="no broker"))
    assert fetch_path(monitor, "/?model=fraud")[1] == "rendered again"


def test_version_all_counts_a_shadowed_item_once(monitor):
    scrape, labels = Scrape(monitor), {"model": "fraud", "span": "24h", "ending": "now"}
    counts = [scrape("predictions", version=name, **labels) for name in ("all", "v1", "v2")]
    assert counts[0] == counts[1] == counts[2] > 0


def test_errors_name_a_port_in_use_and_a_misaligned_span(monitor):
    used_address = monitor.endpoints.url.removeprefix("http://")
    with pytest.raises(MonitorError, match=f"cannot listen on {used_address}.*--listen"):
        Endpoints(parse_config(f'serve.listen = "{used_address}"'), monitor.database).start()
    with pytest.raises(MonitorError, match="30m is not a whole number of the 1h windows"):
        Endpoints(parse_config('serve.spans = ["30m"]'), monitor.database)
