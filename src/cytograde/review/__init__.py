"""`cytograde review`: a local server for reviewing a results directory."""
