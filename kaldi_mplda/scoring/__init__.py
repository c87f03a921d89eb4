"""From a model and vectors to scores: preparation, kernels, the cohort and the calibration."""
