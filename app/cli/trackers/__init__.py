"""Other tools' stores of metrics. Each module needs its tool's library, which is an extra."""
