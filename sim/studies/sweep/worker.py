"""A local worker process: a parcel and then settings on standard input, replies on its output."""

import json
import os
import pickle
import queue
import sys
import threading
from typing import Any, NoReturn


def serve() -> NoReturn:
    """Answer until the input closes, which it does however the parent ends."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # a user's kernel may print
    sys.stdout = sys.stderr
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                inbox.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)  # even in the middle of a point

    threading.Thread(target=listen, daemon=True).start()
    from tilespad.sim.studies.sweep.shipping import answer

    parcel = inbox.get()
    try:
        while True:
            print(json.dumps(answer(inbox.get(), parcel)), file=replies, flush=True)
    finally:
        os._exit(1)
