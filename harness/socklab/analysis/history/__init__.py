"""Reads a folder of runs as series, and searches them for change points."""
