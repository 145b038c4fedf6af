"""The dashboard: static pages that speak to the public API."""
