"""The runtimes that can run the graphs, and what each needs rewritten."""
