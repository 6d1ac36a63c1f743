"""What operators do to a deployment from outside its workers: look, check, and mend."""
