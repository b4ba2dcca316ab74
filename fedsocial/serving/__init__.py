"""`fedsocial serve`: an HTTP API over a finished run, and one page that shows it."""
