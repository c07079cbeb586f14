"""What importers share. Each keeps its own registry of converters and its own walk over a model."""
