"""The process that samples the counters of each GPU that a program uses, from outside the program."""
