"""Builds for machines with no operating system: microcontrollers, and WebAssembly."""
