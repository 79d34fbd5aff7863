"""Works out the figures of a trial from what its endpoints reported. `rows` puts them together."""
