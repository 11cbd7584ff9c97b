"""What a run is measured with: the machine, its packages and tools, and the files imported."""
