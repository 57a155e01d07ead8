"""The depth-first walk for graphs of every kind. It does not recurse, so a graph may have any depth."""

from collections.abc import Callable, Hashable, Iterable


def postorder[Vertex: Hashable](
    roots: Iterable[Vertex], children: Callable[[Vertex], Iterable[Vertex]]
) -> list[Vertex]:
    """All that `roots` reach, each once and after its children."""
    order: list[Vertex] = []
    seen: set[Vertex] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(children(root)))]
        while stack:
            vertex, pending = stack[-1]
            for child in pending:
                if child not in seen:
                    seen.add(child)
                    stack.append((child, iter(children(child))))
                    break
            else:
                order.append(vertex)
                stack.pop()
    return order
