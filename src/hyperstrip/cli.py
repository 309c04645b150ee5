"""The `hyperstrip` command."""

import argparse
import io
import re
import sys
import warnings
from collections.abc import Sequence

from hyperstrip.commands import INTERRUPTED, exit_on_interrupt
from hyperstrip.errors import HyperstripError


def main(argv: Sequence[str] | None = None) -> int:
    with exit_on_interrupt():
        from hyperstrip.commands import check, mapping, report, sweeping
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may lack a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(prog="hyperstrip")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    modules = {"check": check, "sweep": sweeping, "report": report, "skeleton": mapping}
    for name, module in modules.items():
        text = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        # argparse would take -1e-3 or -1,1 for an option.
        command._negative_number_matcher = re.compile(r"-\.?\d")
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    warnings.formatwarning = lambda message, *_, **__: f"hyperstrip: warning: {message}\n"
    try:
        arguments.run(arguments)
    except (HyperstripError, OSError) as error:
        print(f"hyperstrip: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(INTERRUPTED, file=sys.stderr)
        return 130
    return 0
