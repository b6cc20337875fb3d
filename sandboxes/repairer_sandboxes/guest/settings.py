"""The state of the process as a whole. A test may change it, and no object of the project shows."""

from __future__ import annotations

import abc
import contextvars
import gc
import locale
import logging
import os
import signal
import sys
import threading
from typing import Any

_get_handler = sys.modules["_signal"].getsignal  # The public one is slowed by making enums.


def current_settings() -> list[object]:
    umask = os.umask(0)
    os.umask(umask)
    decimal, socket = sys.modules.get("decimal"), sys.modules.get("socket")
    policy = getattr(sys.modules.get("asyncio.events"), "_event_loop_policy", None)
    mock = sys.modules.get("unittest.mock")
    return [
        {**vars(os.environ)["_data"], b"PYTEST_CURRENT_TEST": None},
        *(os.getcwd(), umask, os.listdir("/dev/fd"), list(sys.path), threading.active_count()),
        *(sys.getrecursionlimit(), sys.gettrace(), sys.getprofile(), gc.isenabled()),
        *map(_get_handler, range(1, 32)),
        signal.getitimer(signal.ITIMER_REAL),
        locale.setlocale(locale.LC_ALL),
        abc.get_cache_token(),  # It counts the calls of `register`.
        decimal and repr(decimal.getcontext()),
        dict(contextvars.copy_context()),
        socket and socket.getdefaulttimeout(),
        policy and (policy, dict(vars(getattr(policy, "_local", policy)))),
        mock and len(mock._patch._active_patches),
        logging.root.manager.disable,
        *(
            (log, log.level, log.disabled, log.propagate, *log.handlers, *log.filters)
            for log in loggers()
            if log.level or log.disabled or not log.propagate or log.handlers or log.filters
        ),
    ]


def loggers() -> list[Any]:
    named = logging.root.manager.loggerDict.values()
    return [logging.root, *(each for each in named if isinstance(each, logging.Logger))]
