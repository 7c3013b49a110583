"""From a file to what it holds. `registry` lists the formats."""
