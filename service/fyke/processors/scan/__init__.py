"""The scan job: text in, matches out, from Kafka or from files."""
