"""The command line: it parses arguments, calls an operation in the daemon, and prints the reply."""
