"""Built-in topologies. A recipe names one as its `builder`, and its `build` function gives the model."""
