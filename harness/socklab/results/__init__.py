"""What a result is made of: the metrics, findings and histograms of a trial, and the manifest of a run."""
