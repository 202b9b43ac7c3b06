"""Each metric as a short pure formula on the combined tallies, and the averaging that they share."""
