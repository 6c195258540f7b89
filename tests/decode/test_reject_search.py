import pytest

from monitor.decode.reject_context import RejectContext
from monitor.decode.reject_search import mask_rejects_with_ids
from monitor.domain.records import Reject


@pytest.mark.parametrize(
    ("item_id", "payload", "key", "expected"),
    [
        ("17", b'{"id": 17, "score": "high"}', None, True),
        ("17", b'{"id": 170}', None, False),
        ("17", b"{}", b"17", True),
        ("ab-CD", b"AB-cd,maybe", None, True),
        ("é1", rb'{"id": "\u00e91"}', None, True),
        ("tx9", b"\0\0\0\0\1Htx9US", None, True),
        ("7|11", b'{"order": 7, "line": 11}', None, True),
        ("7|11", b'{"order": 7, "line": 12}', None, False),
    ],
)
def test_id_is_found_in_a_reject(item_id, payload, key, expected):
    context = RejectContext(len(payload), key=key).to_json()
    reject = Reject("predictions", "topic", 0, 0, "invalid", payload, context)
    assert mask_rejects_with_ids([reject], [item_id, "unrelated"]) == [expected]
