"""`monitor alerts` and `monitor baseline`, on a replayed incident."""

import json

from monitor.app.replay import replay_batch
from monitor.cli import main
from monitor.demo.traffic import ScheduledChange, TrafficGenerator
from monitor.evaluation.model_evaluator import ModelEvaluator
from monitor.store.database import Database
from monitor.util.times import DAY, MINUTE, format_time
from tests.query.projects import Project
from tests.verdict.simulation import build_simulation


def test_alert_is_listed_and_accepted(tmp_path, capsys):
    simulation = build_simulation(changes=(ScheduledChange(15 * DAY, fpr=5),))
    (tmp_path / "monitor.toml").write_text(simulation.build_config_text())
    url = f"sqlite:///{tmp_path}/monitor.db"

    def run_command(*argv):
        assert main([*argv, "--config", str(tmp_path / "monitor.toml"), "--database", url]) == 0
        return capsys.readouterr().out

    traffic = TrafficGenerator(simulation)
    with Database(url) as database:
        replay_batch(database, simulation.build_model(), traffic.generate_until(18 * DAY)[0])
        live_evaluator = ModelEvaluator.load(database, simulation.build_model())
        (alert,) = json.loads(run_command("alerts", "--open", "--json"))
        assert (alert["kind"], alert["ended_at"]) == ("model_degraded", None)
        assert "firing" in run_command("alerts")
        assert "at the old mix" in " ".join(run_command("alerts", "--explain").split())
        assert run_command("alerts", "--to", "2026-03-10").startswith("No alerts")
        assert "fraud: model_degraded" in run_command("baseline")

        assert "nothing has changed" in run_command("baseline", "--accept", "--kind", "label_gap")
        assert run_command("baseline", "--accept").startswith("Accepted model_degraded: FPR rose")
        live_evaluator.refresh_state(database)
        assert live_evaluator.alert_evaluator.get_status().state == "learning"

        replay_batch(database, simulation.build_model(), traffic.generate_until(21 * DAY)[0])
    assert json.loads(run_command("alerts", "--open", "--json")) == []
    (baseline,) = json.loads(run_command("baseline", "--json"))
    assert 0.035 < baseline["rates"]["fpr"]["value"] < 0.055


def test_one_alert_is_accepted_with_a_note(tmp_path, database_url):
    simulation = build_simulation(changes=(ScheduledChange(15 * DAY, fpr=5, volume=3),))
    project = Project(tmp_path, simulation.build_config_text(), database_url)
    project.load(TrafficGenerator(simulation).generate_until(17 * DAY)[0])
    ids = {alert["kind"]: alert["id"] for alert in project.run_json("alerts", "--open")}
    assert ids.keys() == {"model_degraded", "volume_shift"}
    for wrong_id in ("", "0"):
        assert "no alert with the id" in project.run("baseline", "--accept", wrong_id).stderr
    assert "--note goes with --accept" in project.run("baseline", "--note", "x").stderr

    note = 'Stricter <rules> für "Q2"'
    project.run_text("baseline", "--accept", ids["model_degraded"], "--note", note)
    assert [alert["id"] for alert in project.run_json("alerts", "--open")] == [ids["volume_shift"]]
    assert f"Accepted: {note}." in project.run_text("alerts", "--explain")
    page = project.render_page("--week", "2026-W12")
    assert "Stricter &lt;rules&gt; für" in page and "<rules>" not in page
    project.run_text("baseline", "--accept")
    assert [(row["kind"], row["text"]) for row in project.run_json("annotate", "--list")] == [
        ("accepted", f"Accepted model_degraded: {note}"),
        ("accepted", "Accepted volume_shift"),
    ]


def test_stored_planned_period_reaches_a_replay(tmp_path):
    simulation = build_simulation(changes=(ScheduledChange(15 * DAY, 16 * DAY, volume=4),))
    project, traffic = (
        Project(tmp_path, simulation.build_config_text()),
        TrafficGenerator(simulation),
    )
    project.load(traffic.generate_until(DAY)[0])
    at, until = (format_time(simulation.start + days * DAY) for days in (15, 16))
    project.run_text("annotate", "Sale", "--at", at, "--until", until, "--planned")
    project.load(traffic.generate_until(17 * DAY)[0])
    assert project.run_json("baseline")[0]["rates"] and project.run_json("alerts") == []


def test_replay_evaluates_every_window(tmp_path):
    onset = 14 * DAY + 9 * 60 * MINUTE + 5 * MINUTE
    simulation = build_simulation(
        changes=(ScheduledChange(onset, fpr=110, recall=0.29, volume=10),)
    )
    model = simulation.build_model('window = "5m"')
    with Database(f"sqlite:///{tmp_path}/monitor.db") as database:
        replay_batch(
            database, model, TrafficGenerator(simulation).generate_until(onset + 120 * MINUTE)[0]
        )
        alerts = ModelEvaluator.load(database, model).alerts
    (degraded,) = [alert for alert in alerts if alert.kind == "model_degraded"]
    assert 5 * MINUTE <= degraded.started_at - simulation.start - onset <= 30 * MINUTE


def test_backfill_completes_learning(tmp_path):
    simulation = build_simulation(daily_volume=1_000, changes=(ScheduledChange(17 * DAY, fpr=8),))
    traffic = TrafficGenerator(simulation)
    past, first, next_days = (traffic.generate_until(days * DAY)[0] for days in (14, 16, 19))
    with Database(f"sqlite:///{tmp_path}/monitor.db") as database:
        for batch in (first, past, next_days):
            replay_batch(database, simulation.build_model(), batch)
        kinds = [
            alert.kind for alert in ModelEvaluator.load(database, simulation.build_model()).alerts
        ]
    assert "model_degraded" in kinds
