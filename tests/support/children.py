"""Work for child processes. A spawned child can import this module, but not a test's."""

import gc


def read_then_write(store, key, size):
    gc.collect()  # Would close any of the parent's connections that the child had dropped.
    out = bytearray(size)
    store.read_into(key, 0, memoryview(out))
    store.put("from-child", bytes(out))
    return store.get("from-child")


def race_to_create(store, writer, turns, barrier):
    won = []
    for turn in range(turns):
        barrier.wait(60)
        if store.create(f"refs/{turn}", writer.encode()):
            won.append(turn)
    store.put(f"won/{writer}", bytes(won))


def echo(value):
    return value
