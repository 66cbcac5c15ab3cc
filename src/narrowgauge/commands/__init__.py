"""The shell's commands. Each module has `declare(parser)` and `run(arguments)`, which gives the
exit status. Its docstring is its help."""
