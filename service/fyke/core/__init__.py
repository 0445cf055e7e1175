"""What every layer shares: the kernel cache, columns of records, errors."""
