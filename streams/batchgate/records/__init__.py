"""The records that batchgate reads and writes, whatever their encoding."""
