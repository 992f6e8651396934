"""The DPUCZDX8G: what it is, what it runs, and how fast."""
