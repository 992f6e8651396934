"""From layers to a schedule: what each queue does, in which order, and where the data lies meanwhile."""
