"""`stream-topk backup`."""

from pathlib import Path


def backup(data: Path, target: Path, /) -> None:
    """Copy a data folder as of its last commit. Its daemon may go on running.

    To restore, stop the daemon and start it with the copy as its data folder.

    Parameters
    ----------
    data
        The daemon's data folder.
    target
        A new folder. It appears only once the copy is whole and checked.
    """
    from stream_topk.metrics.counts.tally import CASES
    from stream_topk.metrics.saved.runs import states_in
    from stream_topk.store.backup import back_up

    states = states_in(back_up(data, target).parts).values()
    cases = sum(int(state.tallies()[0, CASES].sum()) for state in states)
    print(f"{target} holds {cases:,} cases in {len(states):,} stream{'s' * (len(states) != 1)}.")
