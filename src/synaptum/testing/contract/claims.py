"""The rules of ownership. A function's name is its rule, as a failure states it."""

from __future__ import annotations

from synaptum import RunNotFound, Status
from synaptum.testing.contract.bench import Bench, Rule, batch, refused, same, winners


async def one_store_has_one_location(b: Bench) -> None:
    same("the second object's location", b.other.location, b.store.location)


async def a_run_with_no_entries_does_not_exist_for_readers(b: Bench) -> None:
    await refused("reading an unknown run", b.other.read(b.run_id), RunNotFound)
    await refused("posting to an unknown run", b.other.post(b.run_id, "k", b"1"), RunNotFound)
    claim = await b.store.claim(b.run_id)
    same("the claim's run and length", (claim.run_id, claim.length), (b.run_id, 0))
    await refused("reading an empty run", b.other.read(b.run_id), RunNotFound)
    await refused("posting to an empty run", b.other.post(b.run_id, "k", b"1"), RunNotFound)
    same("the listing", await b.heads(*Status), [])


async def an_owned_run_cannot_be_claimed(b: Bench) -> None:
    claim = await b.started()
    await refused("a second claim through the same object", b.store.claim(b.run_id))
    await refused("a second claim through another object", b.other.claim(b.run_id))
    same("owned", await b.owned(), True)
    await b.store.append(claim, batch(2, 1))
    await b.holds(3)


async def one_of_many_racing_claims_wins(b: Bench) -> None:
    await b.started(Status.WAITING)
    for run_id in (b.run_id, f"{b.run_id}-new"):
        claims = [store.claim(run_id) for store in (b.store, b.other) * 4]
        same("the number of winners", len(await winners(*claims)), 1)


async def a_released_run_is_claimed_with_a_higher_epoch(b: Bench) -> None:
    first = await b.started()
    await b.store.release(first)
    await b.store.release(first)
    same("owned", await b.owned(), False)
    second = await b.other.claim(b.run_id)
    same("the claim's length", second.length, 2)
    same("whether the epoch rose", second.epoch > first.epoch, True)


async def a_released_claim_can_do_nothing(b: Bench) -> None:
    claim = await b.started()
    await b.store.release(claim)
    await refused("appending", b.store.append(claim, batch(2, 1)))
    await refused("appending no entries", b.store.append(claim, batch(2, 0)))
    await refused("removing", b.store.remove(claim))
    await b.holds(2)


async def a_superseded_claim_can_do_nothing(b: Bench) -> None:
    old = await b.started(Status.WAITING)
    new = await b.other.claim(b.run_id)
    await refused("appending", b.store.append(old, batch(2, 1)))
    await refused("removing", b.store.remove(old))
    await b.store.release(old)
    same("owned, after the old claim was released", await b.owned(), True)
    await b.other.append(new, batch(2, 1))
    await refused("repeating the new owner's batch", b.store.append(old, batch(2, 1)))
    await b.holds(3)


async def any_status_but_running_releases_the_claim(b: Bench) -> None:
    claim = await b.started()
    ends = (Status.WAITING, Status.UNCERTAIN, Status.FAILED, Status.CANCELLED, Status.FINISHED)
    for position, status in enumerate(ends, 2):
        await b.store.append(claim, batch(position, 1, status))
        same(f"owned, after {status}", await b.owned(), False)
        await refused(f"appending after {status}", b.store.append(claim, batch(position + 1, 1)))
        claim = await b.store.claim(b.run_id)


async def a_removed_run_leaves_nothing(b: Bench) -> None:
    claim = await b.started()
    await b.started(suffix="0")
    await b.other.post(b.run_id, "k", b"old")
    await b.store.remove(claim)
    await b.store.release(claim)
    await refused("reading it", b.other.read(b.run_id), RunNotFound)
    same("the runs listed", [head.run_id for head in await b.heads(*Status)], [f"{b.run_id}0"])
    same("the length of a new run with its id", (await b.started()).length, 0)
    same("that run's inbox", await b.inbox(), [])
    same("a post under the old key", await b.other.post(b.run_id, "k", b"new"), b"new")


async def a_claim_on_a_removed_run_is_void_on_its_namesake(b: Bench) -> None:
    old = await b.started()
    await b.store.remove(old)
    await b.started()
    await refused("appending with the old claim", b.store.append(old, batch(2, 1)))


async def runs_with_similar_ids_are_apart(b: Bench) -> None:
    suffixes = ["a", "A", "a ", "a/b", "%", "_", "'\"\\", "é", "e\u0301", "🦉", "x" * 174 + "1"]
    suffixes.append("x" * 174 + "2")
    for suffix in suffixes:
        same(f"the length of the new run …{suffix!r}", (await b.started(suffix=suffix)).length, 0)
    listed = [head.run_id for head in await b.heads(Status.RUNNING)]
    same("the runs listed", listed, [b.run_id + suffix for suffix in suffixes])


RULES: list[Rule] = [
    one_store_has_one_location,
    a_run_with_no_entries_does_not_exist_for_readers,
    an_owned_run_cannot_be_claimed,
    one_of_many_racing_claims_wins,
    a_released_run_is_claimed_with_a_higher_epoch,
    a_released_claim_can_do_nothing,
    a_superseded_claim_can_do_nothing,
    any_status_but_running_releases_the_claim,
    a_removed_run_leaves_nothing,
    a_claim_on_a_removed_run_is_void_on_its_namesake,
    runs_with_similar_ids_are_apart,
]
