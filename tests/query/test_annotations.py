"""`monitor annotate`, its API, and the annotations that are derived from the counts."""

import time

import numpy as np
import pytest

from monitor.api import MonitorError
from monitor.domain.alerts import Alert
from monitor.domain.annotations import Annotation, find_nearby_annotations
from monitor.evaluation.model_evaluator import ModelEvaluator
from monitor.store import tables
from monitor.store.database import Database
from monitor.util.times import DAY, HOUR, parse_time
from tests.query.projects import MONDAY, Project, build_batch

SALE = ("Spring sale", "--at", "2026-03-04", "--until", "2026-03-06", "--planned")


def create_project(directory, url=None, version="v1", settings=""):
    times = MONDAY + np.arange(4) * DAY
    return Project.from_columns(
        directory, settings, url, actual=[0, 1, 0, 1], predicted=1, at=times, version=version
    )


def insert_alert(project, kind, onset):
    alert = Alert(1, kind, onset + 6 * HOUR, onset, "A rate moved.")
    with Database(project.url) as database, database.write() as connection:
        connection.execute(tables.alerts.insert().values(vars(alert)))


def test_annotations_are_added_listed_and_deleted(tmp_path, database_url):
    project = create_project(tmp_path, database_url)
    assert project.run_text("annotate", "--list") == "No annotations.\n"
    (sale,) = project.run_json("annotate", *SALE)
    (note,) = project.run_json("annotate", " <b>Größe</b>\n100% ")
    assert abs(parse_time(note["start"]) - time.time()) < 600
    assert note["text"] == "<b>Größe</b> 100%"
    assert project.run_json("annotate", "--list", "--from", "2026-03-05", "--to", "2026-03-07") == [
        {
            "id": sale["id"],
            "model": "m",
            "kind": "planned",
            "start": "2026-03-04T00:00:00Z",
            "end": "2026-03-06T00:00:00Z",
            "text": "Spring sale",
        }
    ]
    assert (
        project.run_json("annotate", "--list", "--from", "2026-03-06", "--to", "2026-03-07") == []
    )
    project.run_text("annotate", "--delete", note["id"])
    assert "Größe" not in (listing := project.run_text("annotate", "--list"))
    assert "Spring sale" in listing
    assert project.run_json("annotate", "Another")[0]["id"] > note["id"]  # ids are not reused
    assert "no annotation with the id" in project.run("annotate", "--delete", note["id"]).stderr


def test_annotation_applies_to_all_models_unless_one_is_named(tmp_path):
    project = create_project(tmp_path, settings="[models.other]")
    assert "no model other yet" in project.run("annotate", "x", "--model", "other").stderr
    project.model = project.config.select_model("other")
    project.load(build_batch(project.model, [1], predicted=1))
    project.run_text("annotate", *SALE)
    project.run_text("annotate", "Retrained", "--model", "other", "--at", "2026-03-05")
    assert [(row["model"], row["text"]) for row in project.run_json("annotate", "--list")] == [
        ("m", "Spring sale"),
        ("other", "Spring sale"),
        ("other", "Retrained"),
    ]


def test_new_versions_and_thresholds_annotate_themselves(tmp_path, database_url):
    project = create_project(tmp_path, database_url, version=["v1", "v1", "v2", "v2"])
    insert_alert(project, "threshold_change", MONDAY + 3 * DAY)
    rows = project.run_json("annotate", "--list")
    assert [(row["id"], row["kind"], row["start"][:10], row["text"]) for row in rows] == [
        (None, "version", "2026-03-04", "First predictions of version v2"),
        (None, "threshold", "2026-03-05", "The threshold changed"),
    ]


def test_alerts_show_the_annotations_near_their_onset(tmp_path):
    project = create_project(tmp_path)
    insert_alert(project, "model_degraded", MONDAY + 2 * DAY)
    project.run_text("annotate", "Redeployed", "--at", "2026-03-03T22:00")
    project.run_text("annotate", "Unrelated", "--at", "2026-03-01")
    (alert,) = project.run_json("alerts")
    assert [annotation["text"] for annotation in alert["annotations"]] == ["Redeployed"]
    for text in (project.run_text("alerts"), project.run_text("alerts", "--explain")):
        assert "Redeployed" in text and "Unrelated" not in text


@pytest.mark.parametrize(
    ("model", "start_hours", "end_hours", "is_expected"),
    [
        ("m", -24, None, True),
        ("m", -25, None, False),
        ("m", 6, None, True),
        ("m", 7, None, False),  # after the alert fired
        ("m", -100, 100, True),
        ("m", -100, -24, False),
        ("other", 0, None, False),
    ],
)
def test_nearby_annotations(model, start_hours, end_hours, is_expected):
    alert = Alert("m", "model_degraded", MONDAY + 6 * HOUR, MONDAY, "")
    end = end_hours and MONDAY + end_hours * HOUR
    annotation = Annotation(model, "note", MONDAY + start_hours * HOUR, end, "text")
    assert bool(find_nearby_annotations([annotation], alert)) == is_expected


def test_running_evaluator_reloads_planned_periods(tmp_path):
    project = create_project(tmp_path)
    with Database(project.url) as database:
        evaluator = ModelEvaluator.load(database, project.model)
        previous_progress = evaluator.progress
        project.run_text("annotate", "Not planned", *SALE[1:-1])
        project.run_text("annotate", *SALE)
        evaluator.refresh_state(database)
    assert evaluator.progress != previous_progress
    assert evaluator.timeline.planned_periods == ((MONDAY + 2 * DAY, MONDAY + 4 * DAY),)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "give 1 to 500"),
        (["x" * 501], "it has 501 characters"),
        (["a\x1b[2J"], "control character"),
        (["a\udcff"], "invalid Unicode"),
        (["x", "--planned"], "needs an end"),
        (["x", "--at", "2026-03-04", "--until", "2026-03-04"], "must be after"),
        (["x", "--at", "2026-03-04", "--until", "2027-03-06", "--planned"], "at most 60 days"),
        (["x", "--at", "9999-12-31T23:00-12:00"], "1970 to 9998"),
        (["x", "--from", "2026-03-04"], "takes --at and --until"),
        (["--list", "--planned"], "go with TEXT"),
        (["--delete", 10**30], "no annotation with the id"),
    ],
)
def test_invalid_arguments_are_refused(tmp_path, arguments, message):
    project = create_project(tmp_path)
    result = project.run("annotate", *arguments)
    assert result.exit_code == 1 and message in result.stderr
    assert project.run_json("annotate", "--list") == []


def test_api_adds_lists_and_deletes_annotations(tmp_path):
    with create_project(tmp_path).open_api() as monitor:
        annotation_id = monitor.annotate("Sale", "2026-03-04", "2026-03-06", planned=True)
        (row,) = monitor.annotations().to_dicts()
        assert (row["id"], row["kind"], row["end"].day) == (annotation_id, "planned", 6)
        with pytest.raises(MonitorError, match="text: 5 is not a string"):
            monitor.annotate(5)
        monitor.delete_annotation(annotation_id)
        assert monitor.annotations().is_empty()
