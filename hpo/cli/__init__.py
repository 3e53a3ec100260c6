"""The command line. Each command has one module, which parses arguments, calls and prints.

Commands import their dependencies inside the function, so that start-up and --help stay fast.
"""
