"""All that knows aiokafka: batches, connections, transactions, topics."""
