"""Teams, threads and Ctrl-C."""
