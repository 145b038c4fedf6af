"""The stepcell service, its client and its command line."""
