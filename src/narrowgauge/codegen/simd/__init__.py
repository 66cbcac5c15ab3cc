"""What one kind of vector unit needs beyond plain LLVM IR: AVX-512, HVX and NEON."""
