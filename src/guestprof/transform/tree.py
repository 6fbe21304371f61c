"""Stacks merged from their roots."""

from guestprof.profile.views import CallNode, NamedStacks


def call_tree(stacks: NamedStacks) -> CallNode:
    root = CallNode("all")
    for path, weight in stacks.weights.items():
        node = root
        node.total += weight
        for name in path:
            if name not in node.children:
                node.children[name] = CallNode(name)
            node = node.children[name]
            node.total += weight
    return root
