"""Progress of long work, on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from edgepest.cli.terminal import note
from edgepest.core.progress import Progress

_PLAIN_EVERY_S = 20


class _PlainProgress:
    """For logs and pipes: a line now and then, with the time left."""

    def __init__(self) -> None:
        self.task, self.began, self.first_share, self.shown = "", 0.0, 0.0, 0.0

    def __call__(self, task: str, share: float) -> None:
        now = time.monotonic()
        if task != self.task or share <= self.first_share:
            self.task, self.began, self.first_share, self.shown = task, now, share, now
        elif now - self.shown > _PLAIN_EVERY_S and share < 1:
            left_s = (now - self.began) * (1 - share) / (share - self.first_share)
            note(f"{task}: {share:.0%}, about {left_s // 60:.0f}:{int(left_s % 60):02d} left")
            self.shown = now


@contextmanager
def progress_bars() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _PlainProgress()
        return
    from rich import console, progress

    columns = (*progress.Progress.get_default_columns(), progress.TimeElapsedColumn())
    with progress.Progress(
        *columns,
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=180,
    ) as bars:
        bar, current = bars.add_task("Starting", total=None), ""

        def report(task: str, share: float) -> None:
            nonlocal current
            if task != current or not share:
                bars.reset(bar, description=task, total=1.0)
            current = task
            bars.update(bar, completed=share)

        yield report
