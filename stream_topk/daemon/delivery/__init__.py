"""Taking notifications to webhooks, chat services and pagers."""
