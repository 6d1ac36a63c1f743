"""Per-tenant totals, counted from the batches topic, with their API and page."""
