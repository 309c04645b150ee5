"""The `hyperstrip` command."""

import argparse
import sys
from collections.abc import Sequence

from hyperstrip.commands import sweep
from hyperstrip.errors import HyperstripError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="hyperstrip")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in {"sweep": sweep}.items():
        text = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except (HyperstripError, OSError) as error:
        print(f"hyperstrip: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("hyperstrip: interrupted", file=sys.stderr)
        return 130
    return 0
