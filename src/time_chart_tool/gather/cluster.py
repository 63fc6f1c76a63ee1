"""Runs coarse tasks on Dask: embedded threads, a running scheduler, or workers from the batch system."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar

from time_chart_tool.config.dask import DaskSettings

Item = TypeVar("Item")
Result = TypeVar("Result")


class TaskRunner(Protocol):
    def __call__(self, function: Callable[[Item], Result], items: Sequence[Item], /) -> list[Result]: ...


def run_tasks(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    settings: DaskSettings | None = None,
    max_workers: int | None = None,
) -> list[Result]:
    """Return `function(item)` for each item, in order.

    A task may run in another process and folder, so the function must be importable and its paths absolute.
    """
    with task_runner(settings, max_workers) as run:
        return run(function, items)


@contextmanager
def task_runner(settings: DaskSettings | None = None, max_workers: int | None = None) -> Iterator[TaskRunner]:
    """Keep one cluster for several rounds of `run_tasks`."""
    if settings and (settings.scheduler or settings.jobqueue):
        from time_chart_tool.gather.remote import connect, run_on_client

        with connect(settings) as client:
            yield partial(run_on_client, client)
    else:
        yield partial(_run_on_threads, max_workers)


def _run_on_threads(max_workers: int | None, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    if len(items) < 2:
        # Importing Dask would cost more than most single tasks.
        return [function(item) for item in items]
    from dask.system import CPU_COUNT
    from dask.threaded import get

    # Bound, so that Dask does not search the items for keys and nested tasks.
    graph = {("task", index): (partial(function, item),) for index, item in enumerate(items)}
    return list(get(graph, list(graph), num_workers=max_workers or CPU_COUNT))
