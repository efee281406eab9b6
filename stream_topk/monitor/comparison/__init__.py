"""Two streams compared live, as a shadow on the same cases or as a canary on others."""
