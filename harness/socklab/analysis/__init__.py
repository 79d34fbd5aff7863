"""Statistics over stored results. Nothing here measures, and importing the package loads nothing."""
