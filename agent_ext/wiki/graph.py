"""Ranks and groups the nodes of a graph, given as the nodes that each one links to."""

from collections import Counter
from collections.abc import Collection, Mapping

Links = Mapping[str, Collection[str]]
DAMPING = 0.85
ROUNDS = 40


def neighbours(links: Links) -> dict[str, list[str]]:
    """In either direction."""
    near: dict[str, dict[str, None]] = {node: {} for node in links}
    for node, targets in links.items():
        for target in targets:
            near[node][target] = near[target][node] = None
    return {node: list(others) for node, others in near.items()}


def pagerank(links: Links) -> dict[str, float]:
    """The ranks add up to 1."""
    ranks = {node: 1 / len(links) for node in links}
    for _ in range(ROUNDS if any(links.values()) else 0):
        passed = DAMPING * sum(ranks[node] for node, targets in links.items() if targets)
        new = dict.fromkeys(links, (1 - passed) / len(links))
        for node, targets in links.items():
            for target in targets:
                new[target] += DAMPING * ranks[node] / len(targets)
        ranks = new
    return ranks


def communities(links: Links) -> dict[str, int]:
    """Numbered from 0, largest first. Each node moves to where it adds most modularity, until none does."""
    near = neighbours(links)
    group = {node: number for number, node in enumerate(near)}
    weight = [len(others) for others in near.values()]
    total = sum(weight)
    for _ in range(ROUNDS):
        before = dict(group)
        for node, others in near.items():
            weight[group[node]] -= len(others)
            ties = Counter({group[node]: 0})
            ties.update(group[other] for other in others)
            gains = {number: count * total - weight[number] * len(others) for number, count in ties.items()}
            group[node] = max(gains, key=gains.__getitem__)
            weight[group[node]] += len(others)
        if group == before:
            break
    order = {number: place for place, (number, _) in enumerate(Counter(group.values()).most_common())}
    return {node: order[number] for node, number in group.items()}
