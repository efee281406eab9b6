"""The command line: arguments to calls, and exit codes."""
