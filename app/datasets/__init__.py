"""Named, versioned datasets."""
