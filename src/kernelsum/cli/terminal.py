"""Standard output, standard error and the exit statuses. rich is loaded only when there is colour to draw."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from kernelsum.errors import TargetError, describe_error
from kernelsum.reports.wording import DEFAULT_WIDTH, Line, plain_text, printable
from kernelsum.system.threads import Progress

if TYPE_CHECKING:
    import rich.progress

EXIT_OK = 0
EXIT_FINDINGS = 1
# The command could not do what was asked.
EXIT_ERROR = 2

_SECONDS_BEFORE_A_BAR = 0.5


def is_terminal() -> bool:
    """Tell whether standard output is a terminal."""
    return sys.stdout is not None and sys.stdout.isatty()


def width() -> int:
    """Return the terminal's width. shutil would do the same, but importing it loads three compressors."""
    with suppress(ValueError):
        columns = int(os.environ.get("COLUMNS", ""))
        if columns > 0:
            return columns
    with suppress(OSError):
        return os.get_terminal_size().columns or DEFAULT_WIDTH
    return DEFAULT_WIDTH


def show(lines: Iterable[Line]) -> None:
    """Print styled lines, in colour on a terminal or under FORCE_COLOR."""
    if is_terminal() or os.environ.get("FORCE_COLOR"):
        write(_colour(lines))
    else:
        write(plain_text(lines))


def _colour(lines: Iterable[Line]) -> str:
    """Return styled lines as text with the terminal's escape codes."""
    from rich.console import Console
    from rich.segment import Segment, Segments

    console = Console()
    # rich does not parse segments for markup, and does not wrap them.
    segments = []
    for line in lines:
        for text, style in line:
            segments.append(Segment(text, console.get_style(style) if style else None))
        segments.append(Segment("\n"))
    # Left to write by itself, rich exits with status 1 when the reader has gone.
    with console.capture() as capture:
        console.print(Segments(segments), end="", crop=False)
    return capture.get()


def write(output: str | bytes) -> None:
    """Write to standard output.

    A reader that has gone, such as `head`, does not change the verdict. A full disk is an error.
    """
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
            raise TargetError(f"cannot write the output: {describe_error(error)}") from None


def print_error(message: str) -> None:
    """Print a message on standard error, if that can be written to."""
    with suppress(OSError):
        print(f"kernelsum: {printable(message)}", file=sys.stderr, flush=True)


@contextmanager
def progress() -> Iterator[Progress | None]:
    """Yield a callback that draws a progress bar, or None if standard error is not a terminal."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield None
        return
    with ExitStack() as cleanup:
        yield _DelayedBar(cleanup).update


class _DelayedBar:
    """A progress bar that appears only once the work has taken a while. `cleanup` erases it."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._started = time.monotonic()
        self._bar: tuple[rich.progress.Progress, rich.progress.TaskID] | None = None

    def update(self, stage: str, done: int, total: int) -> None:
        if time.monotonic() - self._started < _SECONDS_BEFORE_A_BAR:
            return
        if self._bar is None:
            self._bar = self._open()
        display, task = self._bar
        display.update(task, description=stage, completed=done, total=total, refresh=True)

    def _open(self) -> tuple[rich.progress.Progress, rich.progress.TaskID]:
        import rich.progress
        from rich.console import Console

        display = rich.progress.Progress(
            console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
        )
        self._cleanup.enter_context(display)
        return display, display.add_task("")
