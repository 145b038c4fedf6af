"""What trainers print."""
