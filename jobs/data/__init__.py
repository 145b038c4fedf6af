"""Datasets: readers of users' files, the stored form, and deterministic batches."""
