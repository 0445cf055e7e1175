"""Show what a worker is doing. The worker writes `Stats`; all else here only reads them."""
