"""What is particular to following files. tests/app runs the worker loop on this source."""

import random

import pytest

from monitor.check.inputs import check_topics
from monitor.config.load import parse_config
from monitor.decode.messages import MessageDecoder
from monitor.sources.files import line_log
from monitor.sources.files.directory import DirectorySource, sample_directory
from monitor.util.errors import UnavailableError


class Follower:
    """Polls the topic `t`, and stores positions and losses as a worker does."""

    def __init__(self, directory):
        self.directory, self.positions, self.losses = directory, {}, []
        (directory / "t").mkdir()
        self.restart_source()

    def restart_source(self):
        self.source = DirectorySource(self.directory, ["t"])

    def append_bytes(self, data, name="2026-03-02.jsonl"):
        with (self.directory / "t" / name).open("ab") as file:
            file.write(data)

    def poll_values(self, max_records=1_000):
        starts = {p: self.positions.get(p) for p in self.source.fetch_partitions()}
        messages, advances = self.source.poll(starts, max_records, 0)
        self.positions |= {advance.partition: advance.new for advance in advances}
        self.losses += [(a.lost_count, a.loss_description) for a in advances if a.loss_description]
        return [value for message_batch in messages for value in message_batch.values]


@pytest.fixture
def follower(tmp_path):
    return Follower(tmp_path)


@pytest.mark.parametrize("seed", range(10))
def test_each_line_is_read_once_under_partial_writes_and_restarts(follower, monkeypatch, seed):
    monkeypatch.setattr(line_log, "READ_BYTES", 64)
    monkeypatch.setattr(line_log, "MAX_MEAN_LINE_BYTES", 16)
    rng = random.Random(seed)
    expected = [b'{"id": %d, "x": {"y": "%s"}}' % (i, b"}" * rng.randrange(30)) for i in range(40)]
    data = rng.choice([b"", b"\xef\xbb\xbf"]) + rng.choice([b"\n", b"\r\n"]).join(expected)
    values = []
    while data:
        size = rng.choice([1, 1, 7, 150])
        follower.append_bytes(data[:size])
        data = data[size:]
        if rng.random() < 0.2:
            follower.restart_source()
        values += follower.poll_values(rng.randint(1, 5))
    while new_values := follower.poll_values():
        values += new_values
    assert (values, follower.losses) == (expected, [])


def test_replaced_file_is_a_loss_and_is_read_from_its_start(follower, tmp_path):
    follower.append_bytes(b"1\n2\n")
    follower.poll_values()
    (tmp_path / "t/2026-03-02.jsonl").write_bytes(b"3\n4\n5\n")
    assert follower.poll_values() == [b"3", b"4", b"5"]
    assert ["recreated" in description for _, description in follower.losses] == [True]


@pytest.mark.parametrize(("read_count", "expected"), [(1, [2]), (3, [])])
def test_deleted_file_is_a_loss_only_if_it_had_unread_lines(
    follower, tmp_path, read_count, expected
):
    follower.append_bytes(b"1\n2\n3\n")
    follower.poll_values(read_count)
    (tmp_path / "t/2026-03-02.jsonl").unlink()
    assert follower.poll_values() == follower.poll_values() == []
    assert [lost_count for lost_count, _ in follower.losses] == expected
    assert follower.source.fetch_partitions() == []


def test_other_files_are_ignored_with_one_warning(follower, caplog):
    for name in ("1.jsonl.gz", ".2.jsonl", "_SUCCESS"):
        follower.append_bytes(b"1\n", name)
    assert follower.poll_values() == follower.poll_values() == []
    assert ["1.jsonl.gz" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("name", ["b-1.jsonl", "2026-03-02T10-30.jsonl"])
def test_file_name_without_a_unique_number_is_reported(follower, name):
    follower.append_bytes(b"1\n", "a-1.jsonl")
    follower.append_bytes(b"2\n", name)
    with pytest.raises(UnavailableError, match=name):
        follower.poll_values()


def test_sample_has_the_last_lines_of_the_newest_files(follower, tmp_path):
    for day in (1, 2, 3):
        follower.append_bytes(b"%da\n%db\n" % (day, day), f"{day}.jsonl")
    assert [m.values for m in sample_directory(tmp_path, "t", 3)] == [[b"3a", b"3b"], [b"2b"]]


def test_check_reads_the_directory_and_skips_blank_lines(follower, tmp_path):
    follower.append_bytes(b'{"id": "a", "ts": "2026-03-02", "score": 0.9, "label": 1}\n\n')
    config = parse_config(
        f'source_directory = "{tmp_path}"\n[models.a]\npredictions.topic = "t"\nlabels.topic = "t"'
    )
    findings = list(check_topics(config, MessageDecoder(config), [config.models["a"]], 10, 2**31))
    assert [finding.subject for finding in findings[:1]] == ["source_directory"]
    assert [finding for finding in findings if finding.level == "problem"] == []
