"""What needs only scores: calibration, fusion, metrics and plots."""
