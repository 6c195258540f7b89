"""Renders samples in the Prometheus text format, as fragments that can be cached and merged."""

from collections import defaultdict
from collections.abc import Iterable
from math import isfinite
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import Metric as Family

from monitor.server.catalogue import Metric, MetricSample

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Fragment = dict[bytes, bytes]  # the sample lines of each metric, by its HELP and TYPE lines


class _SingleFamilyCollector(NamedTuple):
    family: Family

    def collect(self) -> Iterable[Family]:
        return [self.family]


def render_samples(samples: Iterable[MetricSample]) -> Fragment:
    """Render `samples`, omitting undefined values: NaN fails both comparisons and `absent()`."""
    families: dict[Metric, Family] = {}
    for metric, label_values, value in samples:
        if value is None or not isfinite(value):
            continue
        if metric not in families:
            families[metric] = Family(metric.name.removesuffix("_total"), metric.help, metric.kind)
        labels = dict(zip(metric.labels, label_values, strict=True))
        families[metric].add_sample(metric.name, labels, value)
    fragment = {}
    for family in families.values():
        text = generate_latest(_SingleFamilyCollector(family))
        help_line, type_line, sample_lines = text.split(b"\n", 2)
        fragment[b"%b\n%b\n" % (help_line, type_line)] = sample_lines
    return fragment


def join_fragments(fragments: Iterable[Fragment]) -> bytes:
    """Merge `fragments`, with all samples of a metric under one header as the format requires."""
    lines_by_header = defaultdict(list)
    for fragment in fragments:
        for header, sample_lines in fragment.items():
            lines_by_header[header].append(sample_lines)
    return b"".join(part for header, lines in lines_by_header.items() for part in (header, *lines))
