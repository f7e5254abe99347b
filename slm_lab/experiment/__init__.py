"""Sessions (seeds), trials (sessions of one spec), experiments (searches), and the processes that run them."""
