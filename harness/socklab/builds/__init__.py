"""Builds revisions of a git repository, keeps the builds, and brings them to the hosts."""
