"""The finding for an `id` list that was meant as a composite id."""

import pytest

from monitor.check.inputs import check_files
from monitor.sources.files.inputs import open_inputs
from tests.decode.helpers import EVENT_TIME_ISO, NOW_SECONDS, make_config, write_file

LIST_ID = 'predictions.id = ["order", "line"]'


def list_finding_levels(tmp_path, settings, rows, *, is_label_file=False):
    lines = [f"{row},{EVENT_TIME_ISO},0.9,1" for row in rows]
    path = write_file(tmp_path / "f", "\n".join(["Order,Line,version,ts,score,label", *lines]))
    patterns = ([], [str(path)]) if is_label_file else ([str(path)], [])
    inputs = open_inputs(make_config(settings).select_model("m"), *patterns, None, NOW_SECONDS)
    findings = check_files(inputs, 100)
    return [item.level for item in findings if 'id_parts = ["order", "line"]' in item.text]


@pytest.mark.parametrize(
    ("rows", "expected_levels"),
    [
        (["7,1,", "7,2,", "8,1,"], ["problem"]),
        (["7,,", ",2,", "7,,"], []),  # a renamed field
        (["7,a,", "8,b,", "8,b,"], []),  # the first path is unique, apart from a redelivery
        (["7,a,v1", "7,b,v2"], []),  # two versions scored one item
    ],
)
def test_prediction_id_list_is_reported_if_it_merges_items(tmp_path, rows, expected_levels):
    assert list_finding_levels(tmp_path, LIST_ID, rows) == expected_levels


def test_label_id_list_is_reported_beside_composite_prediction_ids(tmp_path):
    settings = 'predictions.id_parts = ["order", "line"]\nlabels.id = ["order", "line"]'
    assert list_finding_levels(tmp_path, settings, ["7,1,"], is_label_file=True) == ["problem"]
