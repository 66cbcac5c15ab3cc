"""One module for each tool. Its `prepare(name, case, arguments)` gives a function that runs the
case and returns the output, or None if the tool has no version of it."""
