"""One detector for each cause. A new cause is a module here and an entry in DETECTORS."""

from monitor.verdict.detectors.amount_degradation import AmountDegradationDetector
from monitor.verdict.detectors.base import Detector
from monitor.verdict.detectors.canary import CanaryDetector
from monitor.verdict.detectors.class_mix import ClassMixDetector
from monitor.verdict.detectors.degradation import DegradationDetector
from monitor.verdict.detectors.gross_fault import GrossFaultDetector
from monitor.verdict.detectors.label_delay import LabelDelayDetector
from monitor.verdict.detectors.label_gap import LabelGapDetector
from monitor.verdict.detectors.segment_mix import SegmentMixDetector
from monitor.verdict.detectors.shadow import ShadowDetector
from monitor.verdict.detectors.slow_decline import SlowDeclineDetector
from monitor.verdict.detectors.threshold import ThresholdDetector
from monitor.verdict.detectors.unconfirmed import UnconfirmedShiftDetector
from monitor.verdict.detectors.volume import VolumeDetector

# Within an hour, each finding is applied before the later detectors run. So the causes that change
# how the counts are read come before those that are diagnosed from them.
DETECTORS: dict[str, Detector] = {
    detector.name: detector
    for detector in (
        VolumeDetector(),
        GrossFaultDetector(),
        LabelGapDetector(),
        LabelDelayDetector(),
        ThresholdDetector(),
        SegmentMixDetector(),
        DegradationDetector(),
        AmountDegradationDetector(),
        SlowDeclineDetector(),
        CanaryDetector(),
        ShadowDetector(),
        ClassMixDetector(),
        UnconfirmedShiftDetector(),
    )
}
