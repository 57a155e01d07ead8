"""What all devices share below a kernel's text: its language, the scalar maths, and LLVM."""
