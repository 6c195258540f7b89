"""Scheduled evaluation: caches the stored counts, runs the detectors and stores their alerts."""
