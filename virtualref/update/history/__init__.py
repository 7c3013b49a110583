"""What a file keeps of its drops and its lost conflicts when it is appended again."""
