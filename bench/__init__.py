"""Times hutch beside bubblewrap. `bench/run --help` has the options."""
