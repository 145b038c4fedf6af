"""Jobs: submitting them, their states, their checkpoints and their models."""
