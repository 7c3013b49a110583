"""What files must agree on: their structure, the values that they share, and a type that loses nothing."""
