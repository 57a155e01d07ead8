"""Passes on graphs: from the DSL's nodes and a call's shapes to simplified terms."""
