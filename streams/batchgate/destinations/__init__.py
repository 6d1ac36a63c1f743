"""The places that batches go, each behind the protocol in `protocol`."""
