"""A checker for the compiler's ranges and widths. It asks z3, and imports nothing from `arith`."""
