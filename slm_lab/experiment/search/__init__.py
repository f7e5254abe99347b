"""Running a search: sampling trials, stopping poor ones, and naming a winner."""
