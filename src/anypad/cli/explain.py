"""`anypad explain`."""

from itertools import pairwise
from typing import Annotated, Any

import typer
from rich.console import Console
from typer.core import TyperCommand

from anypad.core.errors import PadError
from anypad.explain import CONVENTIONS
from anypad.explain import explain as explain_pad


class Command(TyperCommand):
    # A width such as -1 is an argument, not an unknown option.
    ignore_unknown_options = True

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse widths that stand apart. In `1 --shape 8 3`, the 3 would pass for a width."""
        places = [
            place
            for place, (last, word) in enumerate(pairwise(["", *args]))
            if not word.startswith("--") and (not last.startswith("--") or "=" in last)
        ]
        for place, following in pairwise(places):
            if following > place + 1 and not {"-h", "--help", "--"} & set(args):
                ctx.fail(
                    f"{args[following]!r} is apart from the other widths. Keep them together, "
                    "and write an option's value as one word, such as --shape 8,3."
                )
        return super().parse_args(ctx, args)


def explain(
    widths: Annotated[
        list[str],
        typer.Argument(help="The widths in that convention's order: '(1, 2)', 1,2 or 1 2."),
    ],
    shape: Annotated[str, typer.Option(help="The data's shape: 8,3 or 8x3.")],
    source: Annotated[
        str, typer.Option("--from", help=f"The convention: {', '.join(CONVENTIONS)}.")
    ] = "anypad",
    mode: Annotated[str, typer.Option(help="The mode, by that convention's name.")] = "constant",
    value: Annotated[str, typer.Option(help="The fill: a number, or a colour.")] = "0",
) -> None:
    """Show what a pad does, and spell it in every other convention."""
    try:
        explanation = explain_pad(" ".join(widths), mode, shape=shape, source=source, value=value)
    except (PadError, TypeError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from None
    Console().print(explanation, soft_wrap=True)
