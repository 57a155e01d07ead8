"""The tests. `api`, `codegen`, `dsl` and `runtime` mirror the source, and `support` holds what they share."""
