"""One self-contained HTML page about runs, sweeps and audits."""

from fedsocial.experiments.report.page import write_folder_report, write_report

__all__ = ["write_folder_report", "write_report"]
