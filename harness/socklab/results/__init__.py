"""Stored runs: what a trial leaves behind, and how it is written and read."""
