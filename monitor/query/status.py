"""A model's verdict state and baseline, as last stored by the evaluator."""

from monitor.store.reading import ModelReader
from monitor.verdict.state import EvaluatorState
from monitor.verdict.status import Status, describe_status


def read_status(reader: ModelReader) -> Status:
    """Return the status from the stored evaluator state and alerts. No counts are read."""
    state = EvaluatorState.from_json(reader.read_evaluator_state())
    state.apply_settings(reader.model)
    return describe_status(reader.model, state, reader.read_alerts())
