"""Says what else was observed to differ between two cases or runs."""
