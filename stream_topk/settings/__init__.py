"""What users can set, checked and in one normal form. The only home of defaults."""
