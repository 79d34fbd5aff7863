"""Tells the edges of a case apart, so that one bad host or link cannot hide in a total."""
