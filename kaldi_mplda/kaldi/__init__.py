"""Kaldi's own conventions: options, streams, tables and objects."""
