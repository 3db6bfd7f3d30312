"""A client whose faults are offby's own: a message, and whether another attempt may work."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from offby.errors import ConfigError, InputRefused, OffbyError, PassingFault
from offby.storage import redact
from offby.version import __version__

PATIENCE = 20  # seconds: for the scheduler to answer, and for a cluster without workers to get one
# Dask has glibc give back freed memory at once, and then every batch's arrays fault their pages in anew.
_KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": 256 << 20, "MALLOC_MMAP_THRESHOLD_": 32 << 20}


@dataclass(frozen=True)
class Connection:
    client: Any
    address: str

    @property
    def is_local(self) -> bool:
        """Whether offby started the workers, which then see its temporary folder."""
        return self.address == "local"

    @property
    def threads(self) -> int:
        with self.faults():
            return sum(self.client.nthreads().values())

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self.faults():
            return self.client.submit(function, *arguments, pure=False)

    def result(self, future: Any) -> Any:
        with self.faults():
            while True:
                try:
                    return future.result(PATIENCE)
                except TimeoutError:
                    if future.done():  # the task's own
                        raise
                except InputRefused as refusal:
                    if str(refusal).endswith("it does not exist."):
                        raise InputRefused(f"{refusal} That is on a Dask worker, which needs the same paths.") from None
                    raise
                if not self.threads:
                    raise PassingFault(redact(f"The Dask cluster at {self.address} has no workers."))

    @contextmanager
    def faults(self) -> Iterator[None]:
        import distributed

        try:
            yield
        except distributed.KilledWorker as error:
            raise OffbyError(
                f"Dask workers died again and again on one task. Are they short of memory? {error}"
            ) from None
        except (CancelledError, OSError, distributed.client.ClosedClientError) as error:
            reason = " ".join(str(error).split()) or "it has gone"
            raise PassingFault(redact(f"Lost the Dask cluster at {self.address}: {reason}")) from None


@contextmanager
def connect(address: str, workers: int) -> Iterator[Connection]:
    """To the scheduler at this address or, for `local`, to so many workers of its own."""
    try:
        import distributed
    except ImportError:
        raise ConfigError('--dask needs the dask extra: pip install ".[dask]" in offby\'s folder.') from None
    with ExitStack() as stack:
        stack.enter_context(_silenced("distributed.client", "distributed.batched"))
        target = stack.enter_context(_local_cluster(workers)) if address == "local" else address
        try:
            client = stack.enter_context(distributed.Client(target, set_as_default=False, timeout=PATIENCE))
        except OSError as error:
            raise PassingFault(redact(f"Could not reach the Dask scheduler at {address}: {error}")) from None
        except ValueError as error:
            raise ConfigError(
                redact(f'--dask takes "local" or a scheduler\'s address, not {address}: {error}')
            ) from None
        connection = Connection(client, address)
        _check_workers(connection)
        yield connection


def _local_cluster(workers: int) -> Any:
    import dask
    import distributed

    quiet = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    # Even without a dashboard, the scheduler serves health pages, on every interface unless told otherwise.
    pages = {"dashboard_address": "127.0.0.1:0"}
    environment = dask.config.get("distributed.nanny.pre-spawn-environ") | _KEEP_FREED_MEMORY
    with dask.config.set({"distributed.nanny.pre-spawn-environ": environment}):
        return distributed.LocalCluster(n_workers=workers, threads_per_worker=1, scheduler_kwargs=pages, **quiet)


def _check_workers(connection: Connection) -> None:
    """By a task first, since a cluster that adapts starts no worker before it has one."""
    connection.result(connection.submit(int))
    try:
        with connection.faults():
            theirs = set(connection.client.run(_version).values()) - {__version__}
    except ImportError as error:
        raise ConfigError(f"The Dask workers need offby {__version__}: {error}.") from None
    if theirs:
        raise ConfigError(f"The Dask workers run offby {min(theirs)}, and this is {__version__}.")


def _version() -> str:
    return __version__


@contextmanager
def _silenced(*names: str) -> Iterator[None]:
    """These log a traceback for a lost scheduler, which gets its own message."""
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    try:
        for logger in levels:
            logger.setLevel(logging.CRITICAL)
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
