"""Moved to `phrases`."""

from stream_topk.views.phrases import gist, onset, place, watch_words, window_name

__all__ = ["gist", "onset", "place", "watch_words", "window_name"]
