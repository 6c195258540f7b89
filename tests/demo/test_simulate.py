import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from monitor.cli import main
from monitor.config.kafka import KafkaSettings
from monitor.config.load import load_config
from monitor.demo.scenario import REPLAY_SECONDS, SCENARIOS
from monitor.demo.traffic import TrafficGenerator
from monitor.join import count_history
from monitor.sources.kafka import create_producer, sample_topic
from monitor.store.database import Database
from monitor.store.reading import ModelReader


@pytest.mark.parametrize("file_format", ["jsonl", "csv", "parquet"])
def test_generated_files_replay_with_generated_config(file_format, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert (
        main(["simulate", "-o", ".", "--format", file_format, "--per-day", "20", "--challenger"])
        == 0
    )
    assert main(["replay", f"predictions.{file_format}", f"labels.{file_format}"]) == 0
    capsys.readouterr()
    main(["matrix", "--split", "version", "--json"])
    rows = {row["version"]: row for row in json.loads(capsys.readouterr().out)}
    assert rows["v1"]["predictions"] > rows["v2"]["predictions"] > rows["v2"]["unlabelled"] > 0


@pytest.mark.parametrize("name", [name for name in SCENARIOS if name != "fraud"])
def test_printed_command_replays_the_scenario_as_simulated(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["simulate", "--scenario", name, "-o", ".", "--per-day", "30"]) == 0
    assert main(capsys.readouterr().err.partition("&& monitor")[2].split()) == 0
    simulation = replace(SCENARIOS[name].simulation, daily_volume=30)
    batch = TrafficGenerator(simulation).generate_until(REPLAY_SECONDS).batch
    config = load_config()
    model, keys = config.select_model(None), ["action", "predicted", "actual"]
    with Database(config.database) as database, database.read() as connection:
        stored = ModelReader(connection, model).read_table("cells", by=keys)
    expected = count_history(model, batch).cells.group_by(keys).agg(pl.sum("items", "amount"))
    assert_frame_equal(
        *(cells.select(*keys, "items", "amount").sort(keys) for cells in (stored, expected))
    )
    assert set(stored["action"]) == (set(model.actions) or {""})


@pytest.mark.parametrize("command", ["simulate", "demo"])
def test_non_empty_output_directory_is_refused(command, tmp_path, capsys):
    (tmp_path / "monitor.toml").write_text("# mine")
    assert main([command, "--output", str(tmp_path)]) == 1
    assert "is not empty" in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["# mine"]


@pytest.fixture
def topics(kafka, tmp_path, monkeypatch):
    names = [kafka.create_topic(), kafka.create_topic()]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "monitor.toml").write_text(
        f'kafka.brokers = "{kafka.brokers}"\n[models.fraud]\n'
        f'predictions.topic = "{names[0]}"\nlabels.topic = "{names[1]}"\n'
    )
    return names


def read_topic_values(kafka, topic):
    runs = sample_topic(KafkaSettings(brokers=kafka.brokers), topic, 10_000)
    return [value for run in runs for value in run.values]


def test_second_run_resumes_first(kafka, topics):
    assert main(["simulate", "--kafka", "--per-day", "5"]) == 0
    first_run_values = read_topic_values(kafka, topics[0])
    assert main(["simulate", "--kafka", "--per-day", "5"]) == 0
    assert (
        200
        < len(first_run_values)
        <= len(read_topic_values(kafka, topics[0]))
        < len(first_run_values) + 10
    )
    labelled = {json.loads(label)["id"] for label in read_topic_values(kafka, topics[1])}
    assert (
        set()
        < labelled
        <= {json.loads(prediction)["id"] for prediction in read_topic_values(kafka, topics[0])}
    )


def test_topic_with_real_messages_is_refused(kafka, topics, capsys):
    with closing(create_producer(KafkaSettings(brokers=kafka.brokers))) as writer:
        writer.send(topics[1], b'{"id": "real", "label": 1}').get()
    assert main(["simulate", "--kafka"]) == 1
    assert "not simulated" in capsys.readouterr().err
    assert read_topic_values(kafka, topics[0]) == []


def test_card_scenario_goes_to_its_own_feeds_and_is_not_resumed_as_another(kafka, topics, capsys):
    command = ["simulate", "--kafka", "--per-day", "60", "--scenario"]
    assert main([*command, "card"]) == 1
    assert "needs feeds named reviews, fraud_warnings, disputes" in capsys.readouterr().err
    feed_topics = {name: kafka.create_topic() for name in SCENARIOS["card"].simulation.feeds}
    feeds = ", ".join(
        f'{{ name = "{name}", topic = "{topic}" }}' for name, topic in feed_topics.items()
    )
    config = Path("monitor.toml")
    config.write_text(config.read_text().partition("labels.topic")[0] + f"labels = [{feeds}]")
    assert main([*command, "card"]) == 0
    predictions = map(json.loads, read_topic_values(kafka, topics[0]))
    actions = {prediction["id"]: prediction["action"] for prediction in predictions}
    labelled_actions = [
        {actions[json.loads(label)["id"]] for label in read_topic_values(kafka, topic)}
        for topic in feed_topics.values()
    ]
    assert labelled_actions == [{"review"}, {"approve"}, {"approve"}]
    assert main([*command, "spam"]) == 1
    assert "hold the scenario 'card'" in capsys.readouterr().err
