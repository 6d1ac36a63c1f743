"""Records to bytes and back, in JSON and Avro."""
