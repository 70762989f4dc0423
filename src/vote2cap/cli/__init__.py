"""The command-line interface. Commands wrap library functions and import dependencies lazily."""
