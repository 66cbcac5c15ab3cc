"""What one kind of vector unit needs beyond plain LLVM IR: AVX, AVX-512, HVX and NEON."""
