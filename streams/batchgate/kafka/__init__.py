"""The Kafka shell: it feeds the core and carries out the work that the core hands back."""
