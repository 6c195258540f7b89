"""Size and range limits. A record that exceeds one is rejected."""

MAX_RECORD_BYTES = 1_048_576
MAX_DEPTH = 256
MAX_TEXT_BYTES = 256  # of an id, a version or a segment value
MAX_WEIGHT = 1e12
MAX_AMOUNT = 1e18

TOO_LARGE = f"the record is larger than {MAX_RECORD_BYTES:,} bytes"
TOO_DEEP = f"the record is nested deeper than {MAX_DEPTH} levels"
