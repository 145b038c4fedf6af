"""The `stepcell` command. Heavy modules load inside the commands that need them."""
