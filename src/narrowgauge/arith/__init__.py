"""The range analysis that every stage asks, and the simplifier built on it."""
