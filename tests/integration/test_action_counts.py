"""Actions in the database: settling in the views and in `errors`, and changes to the config."""

import pytest
from sqlalchemy import text

from monitor.app.replay import replay_batch
from monitor.config.load import parse_config
from monitor.store.database import Database
from monitor.store.mistakes import find_mistakes
from monitor.store.reading import ModelReader
from monitor.util.errors import MonitorError
from monitor.util.times import DAY
from tests.join import reference
from tests.join.reference import START_TIME, Label, Prediction

ACTIONS = """
predictions.action = "decision"
actions.approve = { predicted = 0, unlabelled = "negative" }
actions.hold = { predicted = 1, unlabelled = "correct" }
actions.warn = { predicted = 1, unlabelled = "negative" }
actions.review = { predicted = 1 }
actions.decline = { predicted = 1, unlabelled = "unobserved" }
"""


def build_model(settings):
    return parse_config(f'[models.m]\nhorizon = "2d"\nretention = "9d"\n{settings}').models["m"]


def test_views_and_errors_settle_by_action(database_url):
    model = build_model(ACTIONS)
    records = [
        Prediction(name, predicted=action.predicted, amount=-10.0, action=name)
        for name, action in model.actions.items()
    ]
    records += [Prediction("miss", predicted=0, amount=30.0, action="approve"), Label("miss")]
    records += [Prediction("newest", 4 * DAY, action="hold")]
    with Database(database_url) as database:
        replay_batch(database, model, reference.make_batch(model, records))
        with database.read() as connection:
            columns = (
                "action, tp, fp, fn, tn, unlabelled, amount_recall, amount_precision, loss_bps"
            )
            query = f"SELECT {columns} FROM review_windows WHERE start = {START_TIME} ORDER BY 1"
            assert connection.execute(text(query)).all() == [
                ("approve", 0, 0, 1, 1, 0, 0, None, 7500),
                ("decline", 0, 0, 0, 0, 1, None, None, None),
                ("hold", 1, 0, 0, 0, 0, 1, 1, None),
                ("review", 0, 0, 0, 0, 1, None, None, None),
                ("warn", 0, 1, 0, 0, 0, None, 0, None),
            ]
            query = "SELECT settled, actual FROM review_cells WHERE action = 'hold' ORDER BY start"
            assert connection.execute(text(query)).all() == [(1, "1"), (0, None)]
            mistakes = find_mistakes(ModelReader(connection, model))
    assert mistakes.select("id", "action").rows() == [("miss", "approve"), ("warn", "warn")]


def test_actions_can_be_added_but_not_reinterpreted(database_url):
    plain, model = build_model(""), build_model(ACTIONS)
    with Database(database_url) as database:
        reference.ingest_records(reference.start_engine(database, plain), plain, [Prediction("a")])
        records = [Prediction("b", action="decline"), Label("a"), Label("b")]
        reference.ingest_records(reference.start_engine(database, model), model, records)
        counts = reference.read_counts(database, model, by=["action"], actual=1)
        assert (counts["", "items"], counts["decline", "items"]) == (1, 1)

        other_class = ACTIONS.replace("decline = { predicted = 1", "decline = { predicted = 0")
        for settings, message in [(other_class, "a new name"), ("", "Keep `actions.decline")]:
            with pytest.raises(MonitorError, match=message):
                reference.start_engine(database, build_model(settings))
        reference.start_engine(database, build_model(ACTIONS.replace("warn", "never_counted")))
