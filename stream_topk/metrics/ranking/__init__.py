"""From scores to outcomes and shortlists."""
