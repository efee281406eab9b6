"""Reserved names and default addresses, which every room shares."""

ALL = "all"
DEFAULT_STREAM = "default"

DEFAULT_ADDRESS = "tcp://127.0.0.1:5750"
