"""What is done with scores: normalisation, calibration, metrics and plots."""
