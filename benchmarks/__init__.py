"""Benchmarks. Run them with `python -m benchmarks` from the checkout."""
