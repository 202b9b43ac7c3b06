"""The only state: a few summaries that start empty, take batches and merge."""
