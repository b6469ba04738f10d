"""Print results as Markdown."""

from collections.abc import Iterable, Sequence


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The first column is aligned left and the others right, in the source as when rendered."""
    table = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*table, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    print(f"## {title}\n")
    for first, *rest in (table[0], rule, *table[1:]):
        print("|", " | ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]), "|")
    print(flush=True)


def print_list(title: str, items: Sequence[str]) -> None:
    """Prints nothing if there are no items."""
    if items:
        print(f"## {title}\n", *(f"- {item}" for item in items), "", sep="\n", flush=True)
