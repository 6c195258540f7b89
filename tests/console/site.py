"""A worker and its endpoints in the test's process, on the in-memory source."""

import json
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import NamedTuple

import httpx

from monitor.app.replay import replay_batch
from monitor.app.worker import Worker
from monitor.demo.traffic import SimulationConfig, TrafficGenerator
from monitor.domain.records import Partition
from monitor.domain.states import STATE_KINDS
from monitor.ingest.consumer import Consumer
from monitor.ingest.engine import IngestEngine
from monitor.server.endpoints import Endpoints
from monitor.sources.memory import MemoryBroker
from monitor.store.database import Database
from monitor.store.membership import Membership
from monitor.util.times import DAY, HOUR
from tests.query.projects import Project
from tests.server.test_endpoints import Scrape

SIMULATION = SimulationConfig(daily_volume=1_500, prevalence=0.15, horizon=2 * DAY)


class PageState(NamedTuple):
    tone: str
    heading: str
    text: str


def simulate_until_now(days, **changes):
    """Return a simulation of `days` that end within the last hour, and its records."""
    start = (int(time.time()) - days * DAY) // HOUR * HOUR
    simulation = replace(SIMULATION, start=start, **changes)
    return simulation, TrafficGenerator(simulation).generate_until(days * DAY).batch


class Site(Project):
    """A project with a running worker, which iterates only when the test says so."""

    def get_topics(self, model_name=None):
        model = self.config.select_model(model_name)
        return [model.predictions.topic, *(feed.topic for feed in model.feeds)]

    def append_messages(self, topic, records):
        values = [json.dumps(record).encode() for record in records]
        self.broker.append_messages(Partition(topic, 0), values)

    def run_iterations(self, count=3):
        for _ in range(count):
            self.worker.run_iteration()
        self.endpoints.publish(self.worker.evaluators, self.worker.status)

    def fetch(self, path):
        return httpx.get(self.endpoints.url + path, trust_env=False, timeout=60)

    def open_page(self, browser_page, path):
        """Open `path`, and return the conclusion's tone, heading and text."""
        assert browser_page.goto(self.endpoints.url + path).status == 200
        conclusion = browser_page.locator("#conclusion")
        tone = conclusion.get_attribute("class").split()[-1]
        return PageState(tone, conclusion.locator("h2").inner_text(), conclusion.inner_text())

    def open_status(self, browser_page, expected_state, model_name=None):
        """Open a model's status, and assert that it agrees with every other account of it."""
        name = self.config.select_model(model_name).name
        page = self.open_page(browser_page, f"/?model={name}")
        assert browser_page.locator("main").get_attribute("data-state") == expected_state
        assert (page.tone == "good") == (expected_state == "healthy")
        readiness = self.fetch("/readyz")
        assert ("not reading" in page.text) == (readiness.status_code == 503)
        assert readiness.status_code == 200 or readiness.text.strip() in page.text
        shown_ids = browser_page.locator("#conclusion [data-alert]").evaluate_all(
            "elements => elements.map(element => element.dataset.alert)"
        )
        open_alerts = self.run_json("alerts", "--open", "--model", name)
        assert sorted(shown_ids) == sorted(alert["id"] for alert in open_alerts)
        code = STATE_KINDS[expected_state].metric_code
        assert Scrape(self)("verdict", model=name) == code
        return page


@contextmanager
def start_site(directory, config_text, batches):
    """Replay `batches`, by model name, and then yield a `Site` whose worker is ready."""
    site = Site(directory, f'serve.listen = "127.0.0.1:0"\n{config_text}')
    config, site.broker = site.config, MemoryBroker()
    for topic in {topic for name in config.models for topic in site.get_topics(name)}:
        site.broker.create_topic(topic, 1)
    with ExitStack() as resources:
        database = resources.enter_context(Database(site.url))
        for name, batch in batches.items():
            replay_batch(database, config.models[name], batch)
        membership = Membership(database, config.models)
        resources.callback(membership.leave)
        engine = IngestEngine(database, config.models.values(), config.memory_mb)
        consumer = Consumer(config, database, engine, site.broker.open_source)
        resources.callback(consumer.close)
        site.worker = Worker(config, database, membership, engine, consumer)
        site.endpoints = resources.enter_context(closing(Endpoints(config, database)))
        site.endpoints.start()
        site.run_iterations()
        yield site


def start_simulated_site(directory, days, **changes):
    simulation, batch = simulate_until_now(days, **changes)
    return start_site(directory, simulation.build_config_text(), {simulation.name: batch})
