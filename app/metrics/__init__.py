"""Every step's values: how they are stored, thinned and served."""
