"""Questions about loops: their dependences, reductions, access patterns and costs."""
