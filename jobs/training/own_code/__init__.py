"""The user's own network, loss and data source."""
