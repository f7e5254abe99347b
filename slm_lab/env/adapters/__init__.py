"""One adapter for each kind of environment. Each calls its environments, and gives their raw steps to a recorder."""
