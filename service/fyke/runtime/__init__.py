"""The worker: own a partition, restore, process, commit."""
