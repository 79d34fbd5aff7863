"""Compares cases, runs and groups of runs with each other, and cases with their budgets."""
