"""Caption files, prepared data sets and the built-in scenes."""
