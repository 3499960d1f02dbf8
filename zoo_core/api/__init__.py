"""The public API, which `zoo_core` re-exports and the command line calls."""
