"""The nightly job: runs a list of scenarios, adds them to the history, and reports what changed."""
