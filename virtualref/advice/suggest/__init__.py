"""Finding the settings under which some files combine with nothing lost. `run` has the steps in order."""
