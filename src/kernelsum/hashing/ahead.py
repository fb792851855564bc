"""Read or inflate on one thread while another uses the bytes."""

import threading
from collections.abc import Iterable

Chunk = bytes | bytearray
Chunks = Iterable[Chunk]

_CHUNKS_AHEAD = 4


def read_ahead(chunks: Chunks) -> Chunks:
    import queue

    ready: queue.SimpleQueue[Chunk | BaseException | None] = queue.SimpleQueue()
    room = threading.Semaphore(_CHUNKS_AHEAD)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for chunk in chunks:
                ready.put(chunk)
                room.acquire()
                if abandoned.is_set():
                    return
            ready.put(None)
        except BaseException as failure:
            ready.put(failure)

    try:
        threading.Thread(target=produce, daemon=True).start()
    except RuntimeError:
        yield from chunks
        return
    try:
        while (item := ready.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            room.release()
            yield item
    finally:
        abandoned.set()
        room.release()
