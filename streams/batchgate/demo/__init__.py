"""`batchgate demo`: a broker, a worker, a sample destination and traffic, shown live."""
