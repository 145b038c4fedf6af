"""The job spec: its models, and the checks that need no MindSpore."""
