"""Reading the `agent` block: its algorithm, memory and nets."""
