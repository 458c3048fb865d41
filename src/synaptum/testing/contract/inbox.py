"""The rules of the inbox, through which outsiders decide."""

from __future__ import annotations

import asyncio
import time

from synaptum import Status
from synaptum.testing.contract.bench import Bench, Rule, batch, same


async def the_first_post_under_a_key_wins(b: Bench) -> None:
    claim = await b.started()
    same("the first post", await b.other.post(b.run_id, "k", b"yes"), b"yes")
    same("the second post", await b.store.post(b.run_id, "k", b"no"), b"yes")
    same("the inbox", await b.inbox(), [b"yes"])
    await b.store.append(claim, batch(2, 1, takes=1))
    same("a post after the first was taken", await b.other.post(b.run_id, "k", b"no"), b"yes")
    same("the inbox", await b.inbox(), [])


async def racing_posts_agree_on_the_winner(b: Bench) -> None:
    await b.started(Status.WAITING)
    stores = enumerate((b.store, b.other) * 4)
    firsts = await asyncio.gather(*(store.post(b.run_id, "k", b"%d" % n) for n, store in stores))
    same("the number of winners", len(set(firsts)), 1)
    same("the inbox", await b.inbox(), firsts[:1])


async def each_run_has_its_own_inbox(b: Bench) -> None:
    await b.started()
    await b.started(suffix="/child")
    await b.other.post(f"{b.run_id}/child", "k", b"theirs")
    same("a post under another run's key", await b.other.post(b.run_id, "k", b"ours"), b"ours")
    same("the inbox", await b.inbox(), [b"ours"])


async def a_batch_takes_the_oldest_messages_once(b: Bench) -> None:
    claim = await b.started()
    for key in "cab":
        await b.other.post(b.run_id, key, key.encode())
    await b.store.append(claim, batch(2, 1))
    same("the inbox, after a batch that takes nothing", await b.inbox(), [b"c", b"a", b"b"])
    await b.store.append(claim, batch(3, 1, takes=1))
    same("the inbox, after a batch that takes one", await b.inbox(), [b"a", b"b"])
    await b.store.append(claim, batch(3, 1, takes=1))
    same("the inbox, after that batch was repeated", await b.inbox(), [b"a", b"b"])


async def unread_messages_stop_a_guarded_batch(b: Bench) -> None:
    claim = await b.started()
    for key in "ab":
        await b.other.post(b.run_id, key, key.encode())
    for count, status, takes in [
        (1, Status.RUNNING, 0),
        (0, Status.WAITING, 0),
        (1, Status.FINISHED, 1),
    ]:
        news = await b.store.append(claim, batch(2, count, status, takes=takes, guarded=True))
        same("what append returns", list(news), [b"a", b"b"])
        await b.holds(2)
        same("owned", await b.owned(), True)
    news = await b.store.append(claim, batch(2, 2, takes=2, guarded=True))
    same("what a batch that takes them all returns", list(news), [])
    await b.holds(4)


async def a_later_message_does_not_stop_the_repeat_of_a_guarded_batch(b: Bench) -> None:
    claim, intent = await b.started(), batch(2, 1, guarded=True)
    await b.store.append(claim, intent)
    await b.other.post(b.run_id, "k", b"1")
    same("what the repeat returns", list(await b.store.append(claim, intent)), [])


async def a_post_and_a_guarded_ending_never_both_succeed(b: Bench) -> None:
    for number in range(6):
        claim = await b.started(suffix=str(number))
        ending = b.store.append(claim, batch(2, 1, Status.FINISHED, guarded=True))
        posting = b.other.post(claim.run_id, "k", b"1")
        if number % 2:
            news, first = await asyncio.gather(ending, posting)
        else:
            first, news = await asyncio.gather(posting, ending)
        same("the messages that stopped the ending", list(news), [first] if first else [])


async def only_an_open_run_takes_new_messages(b: Bench) -> None:
    claim = await b.started()
    await b.other.post(b.run_id, "early", b"1")
    for position, status in enumerate((Status.FINISHED, Status.CANCELLED), 2):
        await b.store.append(claim, batch(position, 1, status))
        same(f"a post to a {status} run", await b.other.post(b.run_id, "late", b"2"), None)
        same("a post under an earlier key", await b.other.post(b.run_id, "early", b"3"), b"1")
        claim = await b.store.claim(b.run_id)
    await b.store.append(claim, batch(4, 1, Status.FAILED))
    same("a post once it is open again", await b.other.post(b.run_id, "late", b"4"), b"4")
    same("the inbox", await b.inbox(), [b"1", b"4"])


async def nothing_is_posted_past_its_deadline(b: Bench) -> None:
    await b.started(Status.WAITING)
    past, future = time.time() - 900, time.time() + 900
    same("a late post", await b.other.post(b.run_id, "k", b"late", past), None)
    same("a timely post", await b.other.post(b.run_id, "k", b"timely", future), b"timely")
    same("a late post after it", await b.other.post(b.run_id, "k", b"late", past), b"timely")
    same("the inbox", await b.inbox(), [b"timely"])


async def an_open_run_is_listed_while_it_has_unread_messages(b: Bench) -> None:
    async def listed() -> str:
        ids = [head.run_id for head in await b.other.heads_with_unread()]
        return "".join(id[-1] for id in ids if id.startswith(b.run_id))

    claim = await b.started(suffix="r")
    for status in (Status.WAITING, Status.UNCERTAIN, Status.FAILED):
        await b.started(status, status[0])
    same("the runs listed before any post", await listed(), "")
    for suffix in "fuwr":
        await b.other.post(b.run_id + suffix, "k", b"1")
    same("the runs listed", await listed(), "rwu")
    await b.store.append(claim, batch(2, 1, takes=1))
    same("the runs listed once the first has taken its message", await listed(), "wu")


RULES: list[Rule] = [
    the_first_post_under_a_key_wins,
    racing_posts_agree_on_the_winner,
    each_run_has_its_own_inbox,
    a_batch_takes_the_oldest_messages_once,
    unread_messages_stop_a_guarded_batch,
    a_later_message_does_not_stop_the_repeat_of_a_guarded_batch,
    a_post_and_a_guarded_ending_never_both_succeed,
    only_an_open_run_takes_new_messages,
    nothing_is_posted_past_its_deadline,
    an_open_run_is_listed_while_it_has_unread_messages,
]
