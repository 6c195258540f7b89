"""The English text of alerts. It is written from an alert's `figures`, and from nothing else."""

from monitor.verdict.text.explanations import write_explanation
from monitor.verdict.text.summaries import write_summary, write_updated_summary

__all__ = ["write_explanation", "write_summary", "write_updated_summary"]
