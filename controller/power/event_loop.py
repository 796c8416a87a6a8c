"""For the libraries that are asynchronous. A loop for each call would take three more descriptors each."""

import asyncio
import functools
import threading

from controller.runner.threads import OnDemandPool

NAME_LOOK_UPS_AT_ONCE = 64


@functools.cache
def background_loop(name: str) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(OnDemandPool(NAME_LOOK_UPS_AT_ONCE, name))
    threading.Thread(target=loop.run_forever, name=name, daemon=True).start()
    return loop
