"""The topology file: its schema, its loading and the policy that it implies."""
