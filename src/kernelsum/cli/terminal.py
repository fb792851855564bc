"""Standard output and error. rich is loaded only when there is a terminal to draw on."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

from kernelsum.errors import TargetError, reason
from kernelsum.reports.wording import WIDTH, Line, plain, printable
from kernelsum.system.threads import Progress

COULD_NOT = 2

_SECONDS_BEFORE_A_BAR = 0.5


def width() -> int:
    """As shutil would find it, which imports three compressors."""
    with suppress(ValueError):
        if (columns := int(os.environ.get("COLUMNS", ""))) > 0:
            return columns
    with suppress(OSError):
        return os.get_terminal_size().columns or WIDTH
    return WIDTH


def show(lines: Iterable[Line]) -> None:
    if not (is_terminal() or os.environ.get("FORCE_COLOR")):
        write(plain(lines))
        return
    from rich.console import Console
    from rich.segment import Segment, Segments

    # Segments are not parsed for markup, and not wrapped or cropped.
    console = Console()
    styled = (
        Segment(text, console.get_style(style) if style else None)
        for line in lines
        for text, style in (*line, ("\n", ""))
    )
    # Left to write by itself, rich exits with status 1 when the reader has gone.
    with console.capture() as drawn:
        console.print(Segments(styled), end="", crop=False)
    write(drawn.get())


def is_terminal() -> bool:
    return sys.stdout is not None and sys.stdout.isatty()


def write(output: str | bytes) -> None:
    """A reader that has gone, such as `head`, does not change the verdict. A full disk is an error."""
    if sys.stdout is None:
        raise TargetError("cannot write the output: standard output is closed")
    try:
        if isinstance(output, bytes):
            sys.stdout.buffer.write(output)
        else:
            sys.stdout.write(output)
        sys.stdout.flush()
    except OSError as error:
        # Otherwise Python tries to flush again as it exits, and prints a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise TargetError(f"cannot write the output: {reason(error)}") from None


def complain(message: str) -> None:
    with suppress(OSError):
        print(f"kernelsum: {printable(message)}", file=sys.stderr, flush=True)


@contextmanager
def progress() -> Iterator[Progress | None]:
    """A callback that draws a bar on a terminal, once the work has taken a while."""
    started = time.monotonic()
    with ExitStack() as stack:

        @cache
        def bar() -> Progress:
            import rich.progress
            from rich.console import Console

            drawn = rich.progress.Progress(
                console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
            )
            task = stack.enter_context(drawn).add_task("")
            return lambda stage, done, total: drawn.update(
                task, description=stage, completed=done, total=total, refresh=True
            )

        def draw(stage: str, done: int, total: int) -> None:
            if time.monotonic() - started >= _SECONDS_BEFORE_A_BAR:
                bar()(stage, done, total)

        yield draw if sys.stderr is not None and sys.stderr.isatty() else None
