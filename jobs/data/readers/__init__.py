"""One reader per file format. Each streams an upload into a DatasetWriter."""
