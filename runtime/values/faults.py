"""The error for a failed index check, which is the one check that a program makes on the values in its tensors."""

# A graph refuses a value, such as a negative probability, by looking up this index. No cast saturates to it.
REFUSAL_INDEX = -(2**63) + 1


def index_fault(check: str, index: int, extent: int) -> IndexError | ValueError:
    """`check` is the user's line, followed by the rule that was broken if there is one."""
    if index == REFUSAL_INDEX:
        return ValueError(check)
    return IndexError(f"{check}: index {index} is out of range for an axis of size {extent}")
