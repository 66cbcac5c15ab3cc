"""The runtime: takes a call's arguments to a compiled variant, and its outcome back to Python."""
