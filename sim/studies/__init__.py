"""Questions that take many runs, or none: sweeps, calibration, advice and explain."""
