"""The command line. A command parses, calls the engine and prints.

Nothing here imports the engine at module level, so that `oprun --help` stays quick.
"""

import importlib
import pkgutil
import warnings
from typing import Any

import click
from click.shell_completion import CompletionItem

import oprun
from oprun.core.errors import DeviceError, InputError, KernelError, unknown_name

from . import commands, stale_reports
from .op import op_command
from .options import complete_op
from .session import complain
from .signals import Interruption


class Commands(click.Group):
    """One command for each file in commands/, and one for each op."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.list_commands(ctx):
            module = importlib.import_module(f"{commands.__name__}.{cmd_name.replace('-', '_')}")
            command: click.Command = module.command
            return command
        from oprun import catalog

        if catalog.has(cmd_name):
            return op_command(cmd_name)
        if ctx.resilient_parsing:
            return None
        raise unknown_name("command or op", cmd_name, [*self.list_commands(ctx), *catalog.rules()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        ops = map(CompletionItem, complete_op(ctx, None, incomplete))
        return [*super().shell_complete(ctx, incomplete), *ops]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            stale_reports.withdraw(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        interruption = Interruption()
        try:
            with interruption.watching(), warnings.catch_warnings():
                warnings.showwarning = lambda message, *_: complain(f"warning: {message}")
                return super().invoke(ctx)
        except (InputError, DeviceError, KernelError) as error:
            complain(str(error))
            ctx.exit(
                2 if isinstance(error, InputError) else 3 if isinstance(error, DeviceError) else 1
            )
        except BrokenPipeError:
            raise  # click ends quietly on it
        except OSError as error:  # such as a full disk under standard output
            complain(str(error))
            ctx.exit(2)
        except KeyboardInterrupt:
            complain("interrupted")
            ctx.exit(interruption.exit_status)


@click.group(
    "oprun",
    cls=Commands,
    subcommand_metavar="COMMAND|OP [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0 pass, 1 fail or not all checked, 2 bad input, 3 device not available.",
)
@click.version_option(oprun.__version__)
def main() -> None:
    """Run Paddle's legacy ops, diff the results and time them.

    An op's name is a command too; `oprun list` shows them all.

    \b
    Examples:
      oprun verify-all
      oprun pool2d -i X=x.npy -a pooling_type=max -a ksize=3,3
      oprun bench transpose
    """
