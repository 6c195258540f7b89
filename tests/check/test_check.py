"""`monitor check` and `monitor init`, through the command line."""

import re
from pathlib import Path

import pytest
from sqlalchemy import inspect

from monitor.cli import main
from monitor.config.load import load_config, parse_config
from monitor.decode.messages import MessageDecoder
from monitor.store.database import Database, create_database_engine, parse_url
from monitor.store.registration import register_model
from tests.decode.helpers import EVENT_TIME_ISO, encode_record, make_prediction, write_file
from tests.decode.registry import make_avro_schema
from tests.servers import find_free_port
from tests.sources.kafka.helpers import produce_values


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Return a function that runs the CLI beside 40 predictions and returns (exit code, output)."""
    monkeypatch.chdir(tmp_path)
    write_file(
        tmp_path / "p.csv",
        "id,ts,score\n" + "".join(f"t{i},{EVENT_TIME_ISO},0.{i}\n" for i in range(40)),
    )

    def run_command(*arguments):
        exit_code = main(arguments)
        return exit_code, "".join(capsys.readouterr())

    return run_command


def write_label_file(header, row_template):
    """Write labels for the ids 30 to 49, of which ten have a prediction; return the path."""
    return str(
        write_file(Path("l.csv"), "\n".join([header, *map(row_template.format, range(30, 50))]))
    )


def test_check_prints_decoded_rows_and_writes_no_file(run_cli, tmp_path):
    exit_code, output = run_cli("check", "p.csv", write_label_file("id,label", "t{},1"))
    assert exit_code == 0
    assert re.search(rf"t1 +{EVENT_TIME_ISO} +0 +0.1 ", output)
    assert "50.0% of 20 sampled labels find a prediction" in output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["l.csv", "p.csv"]


@pytest.mark.parametrize(
    ("header", "row_template", "expected_message"),
    [
        ("txn_id,label", "t{},1", "labels have `txn_id`, but the config reads `id`"),
        (
            "id,txn,label",
            "case{0}x,t{0},1",
            '50.0% would with `id = "txn"` under [models.default.labels]',
        ),
        ("id,label", "T{},1", "would but for letter case"),
        ("id,label", "{},1", "would but for a prefix"),
        (
            "id,label",
            "x{}x\x1b,1",
            r"their ids look like 'x30x\x1b', and the predictions' like 't0'",
        ),
        ("id,label", "t{},fraud", "'fraud' is not a class"),
        ("id,label", "t{0},1\nt{0},{0}", "20 would be rejected, as at line 3"),
    ],
)
def test_check_explains_label_mismatch(run_cli, header, row_template, expected_message):
    exit_code, output = run_cli("check", "p.csv", write_label_file(header, row_template))
    assert (exit_code, expected_message in output, "\x1b" in output) == (1, True, False), output


def test_check_reports_threshold_outside_score_range(run_cli):
    write_file(Path("p.csv"), Path("p.csv").read_text().replace(",0.", ",1"))
    assert "scores run from 10 to 139; set `threshold`" in run_cli("check", "p.csv")[1]


def test_check_creates_no_tables_and_detects_incompatible_settings(run_cli, database_url):
    assert run_cli("check", "p.csv", "--database", database_url)[0] == 0
    engine = create_database_engine(parse_url(database_url))
    assert inspect(engine).get_table_names() == []
    engine.dispose()
    with Database(database_url) as database, database.write() as connection:
        register_model(connection, load_config().select_model(None))
    assert "holds counts of default" in run_cli("check", "p.csv", "--database", database_url)[1]
    write_file(Path("monitor.toml"), "[models.default]\npositive = 0")
    exit_code, output = run_cli("check", "p.csv", "--database", database_url)
    assert (exit_code, "cannot be mixed" in output) == (1, True)


def test_check_samples_topics_without_consumer_group(run_cli, kafka, registry):
    prediction_topic, label_topic = kafka.create_topic(), kafka.create_topic()
    encode_message = registry.register_avro(make_avro_schema(txn_id="string", label="int"))
    produce_values(
        kafka,
        prediction_topic,
        [*(encode_record(make_prediction(f"t{i}")) for i in range(40)), b"{"],
    )
    produce_values(
        kafka, label_topic, [encode_message({"txn_id": f"t{i}", "label": 1}) for i in range(37, 41)]
    )
    with kafka.open_admin_client() as admin:
        groups = admin.list_groups()

    def run_check(label_settings):
        model = (
            f'[models.m]\npredictions.topic = "{prediction_topic}"\nlabels = {{ {label_settings} }}'
        )
        write_file(
            Path("monitor.toml"), f'kafka.brokers = "{kafka.brokers}"\n{model}{registry.settings}'
        )
        return run_cli("check")

    exit_code, output = run_check(f'topic = "{label_topic}"')
    assert (exit_code, "labels have `txn_id`, but the config reads `id`" in output) == (1, True)
    exit_code, output = run_check(f'topic = "{label_topic}", id = "txn_id"')
    assert (exit_code, "75.0% of 4 sampled labels find a prediction" in output) == (0, True)
    assert "1 would be rejected, as at partition 0, offset 40" in output
    exit_code, output = run_check('topic = "mistyped"')
    assert (exit_code, "no topic named 'mistyped'" in output, "40 of 41" in output) == (
        1,
        True,
        True,
    )
    assert "it is empty" in run_check(f'topic = "{kafka.create_topic()}"')[1]
    with kafka.open_admin_client() as admin:
        assert len(admin.list_groups()) <= len(groups)


def test_check_reports_every_unreachable_server(run_cli):
    port = find_free_port()
    config = f"""database = "postgresql://me:hunter2@127.0.0.1:{port}/db"
    kafka = {{ brokers = "127.0.0.1:{port}", client.bootstrap_timeout_ms = 200 }}
    registry.url = "http://127.0.0.1:{port}"
    """
    write_file(Path("monitor.toml"), config)
    exit_code, output = run_cli("check")
    assert (exit_code, "3 problems" in output, "hunter2" in output) == (1, True, False), output


def test_init_writes_config_with_valid_examples(run_cli):
    assert run_cli("init", "--model", "spam", "--database", "sqlite:///spam.db")[0] == 0
    config = load_config()
    assert (list(config.models), config.database) == (["spam"], "sqlite:///spam.db")
    output = Path("monitor.toml").read_text()
    full_config = parse_config(re.sub(r"^#(?! )", "", output, flags=re.MULTILINE))
    assert MessageDecoder(full_config).get_topics(full_config.select_model(None)) == {
        "predictions",
        "labels",
        "chargebacks",
    }


def test_init_refuses_existing_file_and_password(run_cli):
    original_content = Path("p.csv").read_text()
    assert run_cli("init", "--config", "p.csv")[0] == 1
    assert run_cli("init", "--database", "postgresql://me:hunter2@localhost/db")[0] == 1
    assert (Path("p.csv").read_text(), Path("monitor.toml").exists()) == (original_content, False)


@pytest.mark.parametrize(
    ("policy", "last_label", "expects_warning"),
    [("unknown", 1, True), ("unknown", 0, False), ("negative", 1, False), ("correct", 1, False)],
)
def test_check_warns_if_unflagged_items_have_only_positive_labels(
    run_cli, policy, last_label, expects_warning
):
    write_file(Path("monitor.toml"), f'[models.m]\nunlabelled = "{policy}"')
    label_csv = "id,label\n" + "".join(f"t{i},1\n" for i in range(10, 35)) + f"t35,{last_label}"
    exit_code, output = run_cli("check", "p.csv", str(write_file(Path("l.csv"), label_csv)))
    assert (exit_code, 'set `unlabelled = "negative"`' in output) == (0, expects_warning)
