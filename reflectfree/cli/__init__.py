"""The `reflectfree` command."""

import atexit
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

import click

from reflectfree._version import __version__
from reflectfree.cli.terminal import print_message
from reflectfree.errors import ReflectfreeError, format_for_cli, is_out_of_memory

COMMAND_MODULES = {
    "flash": "remove",
    "burst": "remove",
    "single": "remove",
    "batch": "batch",
    "info": "info",
    "download": "download",
    "evaluate": "evaluate",
    "train": "train",
    "benchmark": "benchmark",
}
INTERRUPT_EXIT_CODE = 130


class LazyGroup(click.Group):
    """A group that imports the module of a command when the command is named."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMAND_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMAND_MODULES:
            if ctx.resilient_parsing:  # shell completion
                return None
            raise click.NoSuchCommand(cmd_name, possibilities=COMMAND_MODULES, ctx=ctx)
        return getattr(import_module(f"{__name__}.{COMMAND_MODULES[cmd_name]}"), cmd_name)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="reflectfree")
def cli() -> None:
    """Remove window reflections from photographs.

    \b
      reflectfree flash ambient.dng flash.dng
      reflectfree burst frames/*.jpg
      reflectfree batch card/ -o clean/
    """


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit code."""
    try:
        return cli.main(arguments, "reflectfree", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except SystemExit as request:  # click exits after shell completion
        return request.code if isinstance(request.code, int) else int(bool(request.code))
    except click.Abort:
        print_message("Interrupted.")
        return INTERRUPT_EXIT_CODE
    except ReflectfreeError as error:
        print_message(format_for_cli(str(error)), label="Error")
        return error.exit_code
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        print_message(
            "out of memory; close other programs, or give smaller pictures", label="Error"
        )
        return 1


def main() -> NoReturn:
    exit_code = 1
    # Huge pages for large tensors: on Linux, page faults are a large share of a burst's time.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

    @atexit.register  # registered first, so it runs after every other clean-up
    def exit_without_teardown() -> None:
        """Skip the unloading of torch, which takes about half as long as its import."""
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(exit_code)

    exit_code = run()
    sys.exit(exit_code)
