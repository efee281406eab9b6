"""The `stream-topk` command. Command modules import their heavy libraries only when they run."""

import sys
from importlib.metadata import version
from io import TextIOWrapper

from cyclopts import App, CycloptsError

from stream_topk.errors import DeliveryError, InputError, StoreError

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

app = App(
    name="stream-topk",
    help="Live top-k accuracy per stratum, with intervals, baselines and drift alerts.",
    version=lambda: version("stream-topk"),
)

for name, home, summary in [
    ("demo", "demo.command:demo", "Watch a simulated model drift, through a real daemon."),
    ("serve", "serve:serve", "Run the daemon."),
    ("send", "send:send", "Send files to a daemon."),
    ("eval", "evaluate:evaluate", "Evaluate files."),
    ("replay", "replay:replay", "Show which alerts past data would have raised."),
    ("watch", "watch:watch", "Show a daemon's live table."),
    ("report", "report:report", "Write an HTML or Markdown report."),
    ("merge", "merge:merge", "Add up the counts of several daemons or runs."),
    ("alerts", "alerts:alerts", "List, acknowledge, mute, resolve or re-baseline alerts."),
    ("annotate", "annotate:annotate", "Mark a deploy or another event on the charts."),
    ("why", "why:why", "Say which groups, confusions and cases explain a drop."),
    ("compare", "compare:compare", "Say whether one model is better than another."),
    ("backup", "backup:backup", "Copy a data folder, even while its daemon runs."),
    ("forget", "forget:forget", "Delete a retired stream, with its history and alerts."),
    ("keygen", "keygen:keygen", "Make the keys for listening beyond loopback."),
]:
    app.command(f"stream_topk.cli.{home}", name=name, help=summary)


def main(arguments: list[str] | None = None) -> None:
    """Run one command. A command that returns an integer exits with it."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # A stratum's name may fit no narrower locale.
    try:
        app(arguments, exit_on_error=False)
    except CycloptsError:
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except (InputError, DeliveryError, StoreError, OSError) as error:
        # Messages quote users' text, which must not drive the terminal.
        message = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(error))
        print(f"stream-topk: {message}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else FAILED)
