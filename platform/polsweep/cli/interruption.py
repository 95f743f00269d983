"""Ending a command quietly on Ctrl-C, wherever it strikes."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import typer

EXIT_STATUS = 130
_RETRY_SECONDS = 0.05


@contextmanager
def stopping_quietly(message: str = "Stopped.") -> Iterator[None]:
    """End the process with the `message` if the block is interrupted by Ctrl-C or SIGTERM.

    Catching `KeyboardInterrupt` is not enough. Compiled code, such as matplotlib's, turns it into errors of other
    kinds, and in a finaliser Python prints it and goes on.
    """
    was_interrupted = False

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal was_interrupted
        was_interrupted = True
        raise KeyboardInterrupt

    def retry_if_interrupted(unraisable: "sys.UnraisableHookArgs") -> None:
        if issubclass(unraisable.exc_type, KeyboardInterrupt):
            threading.Timer(_RETRY_SECONDS, signal.raise_signal, [signal.SIGTERM]).start()
        else:
            earlier_hook(unraisable)

    # A command that a shell started in the background ignores Ctrl-C, and must go on doing so.
    numbers = [signal.SIGTERM] if signal.getsignal(signal.SIGINT) == signal.SIG_IGN else [signal.SIGTERM, signal.SIGINT]
    earlier_handlers = {number: signal.signal(number, interrupt) for number in numbers}
    earlier_hook, sys.unraisablehook = sys.unraisablehook, retry_if_interrupted
    try:
        yield
    except BaseException as error:
        is_interruption = was_interrupted or isinstance(error, KeyboardInterrupt)
        if isinstance(error, SystemExit) or not is_interruption:
            raise
        typer.echo(message, err=True)
        sys.exit(EXIT_STATUS)
    finally:
        sys.unraisablehook = earlier_hook
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)
