"""Everyday work through kazoo, with one client on each member. Exits with 0 only if all of it went right."""

import queue
import sys
from concurrent.futures import ThreadPoolExecutor

from kazoo import exceptions
from kazoo.client import KazooClient
from kazoo.security import make_digest_acl

PATIENCE_SECONDS = 25


def expect(expected: object, actual: object) -> None:
    if expected != actual:
        raise AssertionError(f"expected {expected!r} but got {actual!r}")


def expect_error(error: type[Exception], action, *arguments) -> None:
    try:
        action(*arguments)
    except error:
        return
    raise AssertionError(f"expected {error.__name__}")


def basics(client: KazooClient) -> None:
    expect(3, client.server_version()[0])
    expect("imok", client.command(b"ruok"))
    path, stat = client.create("/app/config/größe", b"12345", makepath=True, include_data=True)
    expect(("/app/config/größe", 5), (path, stat.dataLength))
    expect((b"12345", stat), client.get(path))
    expect_error(exceptions.NodeExistsError, client.create, path)
    expect_error(exceptions.BadVersionError, client.set, path, b"", 4)
    client.set(path, None)
    expect(None, client.get(path)[0])
    pending = [client.create_async("/app/n", sequence=True) for _ in range(100)]
    expect([f"/app/n{number:010}" for number in range(1, 101)], [result.get() for result in pending])
    client.delete("/app", recursive=True)
    expect(None, client.exists("/app"))


def transactions(client: KazooClient) -> None:
    with client.transaction() as good:
        good.create("/account", b"10")
        good.set_data("/account", b"9", version=0)
    bad = client.transaction()
    bad.set_data("/account", b"8")
    bad.check("/account", 0)
    bad.delete("/account")
    expect(
        [exceptions.RolledBackError, exceptions.BadVersionError, exceptions.RuntimeInconsistency],
        [type(result) for result in bad.commit()],
    )
    expect(b"9", client.get("/account")[0])


def watches(watcher: KazooClient, writer: KazooClient) -> None:
    seen: queue.Queue = queue.Queue()
    watcher.create("/watched", b"0")
    watcher.DataWatch("/watched", lambda data, _stat: seen.put(data))
    expect(b"0", seen.get(timeout=PATIENCE_SECONDS))
    watcher.ChildrenWatch("/watched", seen.put)
    expect([], seen.get(timeout=PATIENCE_SECONDS))
    writer.set("/watched", b"1")
    expect(b"1", seen.get(timeout=PATIENCE_SECONDS))
    writer.create("/watched/child")
    expect(["child"], seen.get(timeout=PATIENCE_SECONDS))


def acls(owner: KazooClient, stranger: KazooClient) -> None:
    owner.add_auth("digest", "owner:key")
    owner.create("/private", b"mine", acl=[make_digest_acl("owner", "key", all=True)])
    expect(b"mine", owner.get("/private")[0])
    stranger.sync("/")
    expect_error(exceptions.NoAuthError, stranger.get, "/private")


def lock(clients: list[KazooClient]) -> None:
    """Unconditional increments add up only if the lock keeps them apart."""
    rounds = 15
    clients[0].create("/total", b"0")

    def increment(client: KazooClient) -> None:
        for _ in range(rounds):
            with client.Lock("/lock"):
                client.set("/total", b"%d" % (int(client.get("/total")[0]) + 1))

    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(increment, clients))
    clients[0].sync("/")
    expect(rounds * len(clients), int(clients[0].get("/total")[0]))


def work_queue(producer: KazooClient, consumer: KazooClient) -> None:
    producer.LockingQueue("/jobs").put_all([b"first", b"second"])
    jobs = consumer.LockingQueue("/jobs")
    for expected in (b"first", b"second"):
        expect(expected, jobs.get(PATIENCE_SECONDS))
        expect(True, jobs.consume())
    expect(0, len(jobs))


def party(leaver: KazooClient, stayer: KazooClient) -> None:
    leaver.Party("/party", "leaver").join()
    guests = stayer.Party("/party", "stayer")
    guests.join()
    expect(["leaver", "stayer"], sorted(guests))
    leaver.stop()
    stayer.sync("/")
    expect(["stayer"], list(guests))


def main() -> None:
    clients = [KazooClient(member, timeout=30) for member in sys.argv[1].split(",")]
    for client in clients:
        client.start(PATIENCE_SECONDS)
    first, second, third = clients
    basics(first)
    transactions(second)
    watches(third, first)
    acls(first, second)
    lock(clients)
    work_queue(second, third)
    party(third, first)


if __name__ == "__main__":
    main()
