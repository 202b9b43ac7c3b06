"""From each rank's tallies to one Summary. The collectives depend only on facts that all the ranks have agreed."""
