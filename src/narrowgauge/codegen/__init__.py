"""Code generation: prints the lowered IR as LLVM, and has LLVM compile it. It decides nothing."""
