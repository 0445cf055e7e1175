"""Share partitions evenly between members, moving as few as possible, since a move is a restore."""

from collections import Counter
from collections.abc import Mapping

import msgspec


class Claim(msgspec.Struct):
    """What a member tells the group's leader when it joins."""

    partitions: dict[str, int]
    """The topics that it can work on, and how many partitions of each are ready for that."""
    owned: list[tuple[str, int]]
    generation: int
    """When it was given `owned`. Of two claims to a partition, the later one holds."""
    version: int = 1


def assign(claims: Mapping[str, Claim]) -> dict[str, list[tuple[str, int]]]:
    """Return each member's partitions. Their shares of any one topic differ by at most one."""
    owners = {
        place: member
        for member, claim in sorted(claims.items(), key=lambda item: item[1].generation)
        for place in claim.owned
        if place[0] in claim.partitions
    }
    shares: dict[str, list[tuple[str, int]]] = {member: [] for member in claims}
    for topic in sorted({topic for claim in claims.values() for topic in claim.partitions}):
        members = sorted(member for member in claims if topic in claims[member].partitions)
        places = [(topic, n) for n in range(max(claims[m].partitions[topic] for m in members))]
        held = Counter(owners.get(place) for place in places)
        even, spare = divmod(len(places), len(members))
        # One more goes to those with the least so far, and among equals to those who have it.
        members.sort(key=lambda member: (len(shares[member]), held[member] <= even))
        room = {member: even + (rank < spare) for rank, member in enumerate(members)}
        for place in sorted(places, key=lambda place: place not in owners):
            if room.get(owner := owners.get(place, "")):
                shares[owner].append(place)
                room[owner] -= 1
            else:
                owners.pop(place, None)
        free = [place for place in places if place not in owners]
        for member in members:
            shares[member] += [free.pop() for _ in range(room[member])]
    return shares
