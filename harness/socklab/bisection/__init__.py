"""Finds the commits that made a scenario worse, by ordinary runs that sweep `build.revision`."""
