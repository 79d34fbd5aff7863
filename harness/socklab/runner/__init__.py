"""Runs a scenario: plans it, orders its trials, stores each, and recovers from a lost host."""
