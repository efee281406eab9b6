"""What confidence says about accuracy before the labels come."""
