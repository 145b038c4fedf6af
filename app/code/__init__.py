"""Uploads of the modules behind `python` targets."""
