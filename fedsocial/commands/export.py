import argparse

from fedsocial.commands import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser)
    flags.add_out(parser, "FOLDER")


def run(arguments: argparse.Namespace) -> None:
    from fedsocial.serving.exporting import export
    from fedsocial.serving.finished_run import FinishedRun

    export(FinishedRun(arguments.folder), arguments.out)
