"""Moved to `views.time_chart`."""

from stream_topk.views.time_chart import over_time

__all__ = ["over_time"]
