"""Prints a table as the docs hold it."""


def print_table(rows):
    """The first row is the header. Each row is printed as soon as it is known."""
    for number, row in enumerate(rows):
        print(f"| {' | '.join(row)} |", flush=True)
        if not number:
            print("|---" * len(row) + "|")
    print()
