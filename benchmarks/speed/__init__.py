"""Speed through the API, side by side with its rivals."""
