"""Each `monitor init` template reads its example in docs/templates.md as that page says."""

import json
import re
from pathlib import Path

import pytest

from monitor.cli import main
from monitor.config.load import load_config, parse_config
from monitor.decode.messages import MessageDecoder
from monitor.domain.records import Batch
from monitor.join import encode_history
from monitor.join.count_delta import resolve_outcomes
from monitor.util.times import parse_time
from tests.decode.helpers import make_messages

MARKDOWN = (Path(__file__).parents[2] / "docs" / "templates.md").read_text()
SECTIONS = {
    match[1]: section
    for section in MARKDOWN.split("\n## ")[1:]
    if (match := re.search(r"init --template (\w+)", section))
}
TEMPLATES = ["card", "spam", "audit"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_template(template, *options):
    assert main(["init", "--template", template, *options]) == 0
    return Path("monitor.toml").read_text()


def read_example(template):
    """Return the example's messages, and its (predicted, label) class names by id."""
    section = SECTIONS[template]
    messages = [json.loads(line) for line in re.findall(r'^\{"topic.*', section, re.M)]
    rows = re.findall(r"^\| (\w) \| (\w+) \| (\w+) \|", section, re.M)
    return messages, {item: (predicted, label) for item, predicted, label in rows}


def resolve_messages(config, messages):
    """Decode and join `messages` in their order; return (predicted, label) class names by id."""
    model, decoder = config.select_model(None), MessageDecoder(config)
    now = parse_time("2027-01-01")
    batch = Batch.concat(
        [
            decoder.decode([make_messages(message["topic"], [message["value"]])], now)[model.name]
            for message in messages
        ]
    )
    assert batch.rejects == []
    _, labels = resolve_outcomes(encode_history(model, batch)[0], model.retention_seconds)
    names = [*model.class_names, "none"]
    rows = zip(batch.predictions["id"], batch.predictions["predicted"], labels, strict=True)
    return {item: (names[predicted], names[label]) for item, predicted, label in rows}


@pytest.mark.parametrize("step", [1, -1], ids=["in order", "reversed"])
@pytest.mark.parametrize("template", TEMPLATES)
def test_example_messages_resolve_as_documented(template, step):
    messages, expected = read_example(template)
    assert resolve_messages(parse_config(write_template(template)), messages[::step]) == expected


def assert_replayed_matrix(messages, expected, capsys):
    """Replay `messages` from a file per topic, and compare the matrix with `expected` outcomes."""
    model = load_config().select_model(None)
    for message in messages:
        with Path(message["topic"]).open("a") as file:
            print(json.dumps(message["value"]), file=file)
    label_files = [f"{feed.name}={feed.topic}" for feed in model.feeds]
    assert main(["replay", "predictions", *label_files]) == 0
    capsys.readouterr()
    assert main(["matrix", "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    outcomes, names = list(expected.values()), model.class_names
    assert row["matrix"] == [
        [outcomes.count((predicted, actual)) for predicted in names] for actual in names
    ]


@pytest.mark.parametrize("template", TEMPLATES)
def test_example_files_replay_to_the_documented_matrix(template, capsys):
    write_template(template)
    assert_replayed_matrix(*read_example(template), capsys)


def enable_optional_settings(text):
    return re.sub(r"^#(?! )", "", text, flags=re.M)


def test_won_disputes_feed_overrides_a_warning_but_not_a_lost_dispute(capsys):
    text = write_template("card")
    start = text.index("#[[models.fraud.labels]]")
    Path("monitor.toml").write_text(text[:start] + enable_optional_settings(text[start:]))
    messages, expected = read_example("card")
    expected["d"] = ("legitimate", "legitimate")
    assert resolve_messages(load_config(), messages) == expected
    assert_replayed_matrix(messages, expected, capsys)


@pytest.mark.parametrize("template", TEMPLATES)
def test_optional_settings_are_valid_under_another_model_name(template):
    config = parse_config(enable_optional_settings(write_template(template, "--model", "mine")))
    assert list(MessageDecoder(config).mappings) == ["mine"]


def test_spam_template_counts_unreported_flags_as_correct(capsys):
    write_template("spam")
    rows = [f"{index},2026-03-02,0.9" for index in range(50)] + ["late,2026-04-02,0.1"]
    Path("scores.csv").write_text("\n".join(["id,ts,score", *rows]))
    Path("reports.csv").write_text("message,ts,report\n0,2026-03-03,not_spam\n")
    assert main(["replay", "scores.csv", "reports.csv"]) == 0
    capsys.readouterr()
    assert main(["matrix", "--to", "2026-03-03", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["precision"] == 0.98
