"""Builds the benchmarks and their peers, runs them and reports."""
