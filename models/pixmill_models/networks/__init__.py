"""The default networks, and the code that runs them on a CPU or a GPU."""
