"""Runs programs on the CPU, through the native driver."""
