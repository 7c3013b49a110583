"""The file table, which records all that is known of the combined files, and the dataset that is built from it."""
