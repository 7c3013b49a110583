"""Benchmarks: `python -m tests.benchmarks`. Each figure is a ratio to a peer in the same run."""
