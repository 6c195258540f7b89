"""Validates a config against its inputs and services, without writing to them."""
