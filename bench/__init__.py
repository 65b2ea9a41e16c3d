"""Measures hutch beside yardsticks. `bench/run --help` has the options."""
