"""Alerts, the incidents that they belong to, and notifications."""
