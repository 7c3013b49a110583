"""Benchmarks: `python -m benchmarks`. Each figure is a ratio to a peer in the same run."""
