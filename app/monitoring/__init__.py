"""The service's own measures, for Prometheus."""
