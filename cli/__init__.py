"""The command line. Each command takes options in and hands a result to `output`."""
