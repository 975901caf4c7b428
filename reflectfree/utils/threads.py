"""Running one call in a background thread."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor


def run_in_background[T](function: Callable[[], T]) -> Future[T]:
    """Call `function` in a new thread, which exits when the call returns."""
    executor = ThreadPoolExecutor(1)
    future = executor.submit(function)
    executor.shutdown(wait=False)
    return future
