"""The command line. Each command is a module with `execute`, imported only when chosen."""
