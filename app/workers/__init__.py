"""Workers: who they are, what they should run, and what they report."""
