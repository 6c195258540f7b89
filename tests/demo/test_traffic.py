from dataclasses import replace

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from monitor.demo.traffic import (
    REGIMES,
    LabelOutage,
    ScheduledChange,
    SimulatedVersion,
    SimulationConfig,
    TrafficGenerator,
)
from monitor.domain.records import LABEL_SCHEMA, Batch, build_prediction_schema
from monitor.util.times import DAY, HOUR, MICROS_PER_SECOND

STEADY = SimulationConfig(
    daily_volume=50_000,
    prevalence=0.2,
    seasonality_scale=0,
    daily_noise_scale=0,
    versions=(SimulatedVersion(fpr=0.1),),
)


def select_day(day_index, simulation=STEADY):
    return (pl.col("ts") // MICROS_PER_SECOND - simulation.start) // DAY == day_index


def compute_rates(truth):
    positives, negatives = truth.filter(actual=1), truth.filter(actual=0)
    return {
        "volume": truth.height / STEADY.daily_volume,
        "prevalence": truth["actual"].mean(),
        "recall": positives["predicted"].mean(),
        "fpr": negatives["predicted"].mean(),
    }


BASELINE_RATES = {"volume": 1, "prevalence": 0.2, "recall": 0.7, "fpr": 0.1}


@pytest.mark.parametrize(
    ("change", "changed_rates"),
    [
        ({"volume": 2}, {"volume": 2}),
        ({"prevalence": 2}, {"prevalence": 0.4}),
        ({"recall": -0.2}, {"recall": 0.5}),
        ({"fpr": 3}, {"fpr": 0.3}),
        ({"evasion_share": 0.5}, {"recall": 0.4}),
        ({"prevalence": 3, "ramp": DAY}, {"prevalence": 0.4}),
    ],
)
def test_change_affects_only_its_rate_and_interval(change, changed_rates):
    simulation = replace(STEADY, changes=(ScheduledChange(DAY, 2 * DAY, **change),))
    truth = TrafficGenerator(simulation).generate_until(3 * DAY).truth
    for day_index, expected in enumerate(
        [BASELINE_RATES, BASELINE_RATES | changed_rates, BASELINE_RATES]
    ):
        assert compute_rates(truth.filter(select_day(day_index))) == pytest.approx(
            expected, rel=0.05
        )


def test_change_can_target_one_segment_and_version():
    simulation = replace(
        STEADY,
        segments={"country": ("US", "DE")},
        versions=(SimulatedVersion("old"), SimulatedVersion("new", shadow=True)),
        changes=(ScheduledChange(0, recall=-0.4, segment=("country", "DE"), version="new"),),
    )
    positives = TrafficGenerator(simulation).generate_until(DAY).truth.filter(actual=1)
    recall = positives.group_by("version", "segment_0").agg(pl.mean("predicted"))
    assert recall.sort("version", "segment_0")["predicted"].to_list() == pytest.approx(
        [0.3, 0.7, 0.7, 0.7], abs=0.03
    )


@pytest.mark.parametrize("regime", REGIMES)
def test_records_are_independent_of_batch_size(regime):
    simulation = SimulationConfig(
        daily_volume=500, labelling=REGIMES[regime], horizon=4 * DAY, segments={"a": ("b",)}
    )
    single_batch, truth = TrafficGenerator(simulation).generate_until(6 * DAY)
    concatenated = Batch.concat(
        [batch for batch, _ in TrafficGenerator(simulation).generate_batches(6 * DAY, 7 * HOUR)]
    )
    assert_frame_equal(concatenated.predictions, single_batch.predictions)
    assert_frame_equal(concatenated.labels, single_batch.labels)
    assert single_batch.predictions.schema == build_prediction_schema(simulation.build_model())
    assert single_batch.labels.schema == LABEL_SCHEMA

    pairs = single_batch.labels.join(truth, on="id", suffix="_made")
    assert 0 < pairs.height == single_batch.labels.height
    assert (pairs["actual"] == pairs["actual_made"]).all()
    assert (pairs["ts"] >= pairs["ts_made"]).all()


def test_hold_out_weights_sum_to_flagged_count():
    simulation = replace(STEADY, labelling=REGIMES["blocked"], delay_factor=0.0001)
    batch, truth = TrafficGenerator(simulation).generate_until(DAY)
    flagged = truth.filter(predicted=1)
    labelled = flagged.join(batch.labels, on="id", how="semi")
    assert labelled.height == pytest.approx(0.2 * flagged.height, rel=0.1)
    assert labelled["weight"].sum() == pytest.approx(flagged.height, rel=0.1)


@pytest.mark.parametrize("catch_up", [True, False])
def test_outage_suppresses_one_feed(catch_up):
    baseline = replace(STEADY, daily_volume=2_000, labelling=REGIMES["two_feeds"])
    outage = LabelOutage(DAY, 2 * DAY, feed="chargebacks", catch_up=catch_up)
    labels = (
        TrafficGenerator(replace(baseline, outages=(outage,))).generate_until(3 * DAY).batch.labels
    )
    assert labels.filter(select_day(1))["feed"].unique().to_list() == [0]
    labels_at_end = labels.filter(ts=(baseline.start + 2 * DAY) * MICROS_PER_SECOND)
    assert labels_at_end.is_empty() != catch_up


def test_change_can_confuse_one_pair_of_three_classes():
    simulation = replace(
        STEADY, other_classes=(3, 1), changes=(ScheduledChange(DAY, confusion=(0, 1, 0.5)),)
    )
    truth = TrafficGenerator(simulation).generate_until(2 * DAY).truth.filter(actual=0)
    before, after = ((truth.filter(select_day(n))["predicted"] == 1).mean() for n in (0, 1))
    assert before < 0.05 < 0.5 < after
    assert simulation.build_model().class_names == ("0", "1", "2")
