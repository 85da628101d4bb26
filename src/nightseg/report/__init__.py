"""Self-contained HTML pages, their plots, and the commands that end in one."""
