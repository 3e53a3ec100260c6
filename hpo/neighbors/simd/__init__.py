"""Explicit SIMD operations for compiled code, in portable LLVM vectors."""
