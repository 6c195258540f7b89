"""The inputs: Kafka topics, files and in-memory topics."""
