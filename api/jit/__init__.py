"""Joins the compiler to the runtime, so that a function compiles its programs when calls need them."""
