"""Errors, times and number formatting, shared by every layer."""
