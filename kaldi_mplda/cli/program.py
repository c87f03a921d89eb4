"""What every command shares: options, Kaldi's log lines, signals and exit codes."""

import gc
import logging
import os
import re
import shlex
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NoReturn

from kaldi_mplda import __version__
from kaldi_mplda.errors import DataWarning, InputError, OutOfMemory, memory_for, quoted
from kaldi_mplda.kaldi import options as kaldi_options
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.overwrites import Ledger, protecting_inputs
from kaldi_mplda.kaldi.streams import files_read, files_written
from kaldi_mplda.parallel import keep_freed_memory, num_threads
from kaldi_mplda.signals import kill_children, stop_command_on_signals

log = logging.getLogger("kaldi_mplda")

_LEVELS = {logging.DEBUG: "VLOG[1]", logging.INFO: "LOG"}


class NothingDone(InputError):
    """The input held nothing to process: Kaldi's exit status 1."""


@dataclass(frozen=True)
class Program:
    """A command. `action` gets the options and then the positionals, and imports what it needs
    itself, so that `--help` is quick and the thread limits are set before NumPy loads.

    `positionals` is written as in the usage line; one in square brackets may repeat.
    No output may be a file that the command reads, except that `<mplda-out>` may be `<mplda-in>`.
    """

    name: str
    description: str
    positionals: str
    example: str
    options: Sequence[Option]
    action: Callable[..., None]

    def usage(self) -> str:
        return (
            f"{self.description.strip()}\n\nUsage: {self.name} [options] {self.positionals}\n"
            f"e.g.: {self.example}\n\n{kaldi_options.describe(self.options)}\n"
        )

    def main(self) -> NoReturn:
        """Run as a process."""
        os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
        # Arrow's own allocator reserves a gigabyte, which counts under `ulimit -v` and in SGE.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        gc.set_threshold(200_000)  # Tables are millions of objects, and none is in a cycle.
        keep_freed_memory()
        stop_command_on_signals()
        status = self.run(sys.argv[1:])
        with suppress(OSError):
            sys.stderr.flush()
        os._exit(status)  # The outputs are closed, so there is no need to wait for threads.

    def run(self, argv: Sequence[str]) -> int:
        """Run with these arguments, and return the exit status."""
        handler = _log_handler(self.name)
        log.addHandler(handler)
        try:
            with warnings.catch_warnings(), protecting_inputs() as ledger:
                # A warning is shown once, and not for each batch.
                warnings.simplefilter("default", DataWarning)
                warnings.showwarning = lambda message, *_: log.warning("%s", message, stacklevel=4)
                return self._run(argv, ledger)
        except (InputError, OutOfMemory) as error:
            log.error("%s", error)
            return 1 if isinstance(error, NothingDone) else 255
        except KeyboardInterrupt:
            log.error("interrupted")
            return 255
        except Exception as error:
            cause = type(error).__name__
            log.error("%s: %s", cause, error, exc_info=log.isEnabledFor(logging.DEBUG))
            return 255
        finally:
            kill_children()
            log.removeHandler(handler)

    def _run(self, argv: Sequence[str], ledger: Ledger) -> int:
        values, positionals = kaldi_options.parse(argv, self.options)
        options = SimpleNamespace(**values)
        if options.help:
            print(self.usage(), file=sys.stderr)
            return 0
        if options.version:
            print(f"{self.name} (kaldi_mplda) {__version__}", flush=True)
            return 0
        if options.print_args:
            print(shlex.join([self.name, *argv]), file=sys.stderr)
        if late := kaldi_options.late_options(argv):
            log.error("options come first: put %s before %s", late[0], quoted(positionals[0]))
            return 1
        required = re.sub(r"\[.*\]", "", self.positionals).split()
        expected, repeats = len(required), "[" in self.positionals
        if len(positionals) < expected or (len(positionals) > expected and not repeats):
            print(self.usage(), file=sys.stderr)
            if argv:
                log.error(
                    "expected %d arguments, got %d (options come first, as --name=value)",
                    *(expected, len(positionals)),
                )
            return 1
        given = dict(zip(required, positionals, strict=False))
        if given.get("<mplda-out>", "-") != "-" and "<mplda-in>" in given:
            ledger.in_place = files_read(given["<mplda-in>"]), files_written(given["<mplda-out>"])
        log.setLevel(logging.DEBUG if options.verbose > 0 else logging.INFO)
        doing = f"working on {shlex.join(positionals)}"
        remedy = "split the input or lower --num-threads"
        with num_threads(options.num_threads), memory_for(doing, remedy):
            self.action(options, *positionals)
        return 0


def _log_handler(program: str) -> logging.Handler:
    def name_level(record: logging.LogRecord) -> bool:
        record.level = _LEVELS.get(record.levelno, record.levelname)
        record.line = record.getMessage().replace("\n", " ")
        return True

    handler = logging.StreamHandler(sys.stderr)
    handler.addFilter(name_level)
    origin = f"{program}[{__version__}]:%(funcName)s():%(filename)s:%(lineno)d"
    handler.setFormatter(logging.Formatter(f"%(level)s ({origin}) %(line)s"))
    return handler
