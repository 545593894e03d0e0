"""Where a recording's frames get their times."""
