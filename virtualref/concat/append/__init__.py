"""Adding files to a file table. `run` has the steps in order."""
