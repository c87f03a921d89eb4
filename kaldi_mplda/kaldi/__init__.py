"""Kaldi's conventions: options, logs, streams, tables, trial lists and model files."""
