"""k-medoids: PAM, FasterPAM, CLARA and the near-linear search."""
