import polars as pl
import pytest

from stream_topk import Evaluator
from stream_topk.monitor.alerts.alert import Alert
from stream_topk.settings.alerts import SEVERITY, Alerting
from stream_topk.views.status import Evidence, gist, judge, tempered
from tests.views.samples import newcombe_example


def verdict(
    evaluator=None, baseline=None, status="watching", learned=0.88, alerting=None, **changes
):
    watch = pl.DataFrame({"by": ["all", "size"], "stratum": ["all", "a"], "status": status})
    watch = watch.with_columns(baseline=learned)
    facts = {"firing": [], "watch": watch, "since_cases": 1, "since_labels": 1} | changes
    totals = (evaluator or newcombe_example()).snapshot(baseline)
    return judge(Evidence(totals, **facts), alerting or Alerting())


def alert(kind, by="all", stratum="all"):
    fixed = {"id": "1", "state": "firing", "stream": "default", "time": None, "case": 1}
    return Alert(kind=kind, severity=SEVERITY[kind], by=by, stratum=stratum, message="", **fixed)


def counted(scores, labels):
    evaluator = Evaluator()
    evaluator.update(scores, labels)
    return evaluator


def test_fine_comes_with_its_figure():
    assert verdict()[:2] == ("fine", "The model is fine")
    assert "88.3% on 1,200 cases" in verdict().detail


@pytest.mark.parametrize(
    ("facts", "level", "words"),
    [
        (lambda: {"evaluator": Evaluator()}, "unknown", "first batch"),
        (lambda: {"evaluator": counted([[0, 1]], [None])}, "unknown", "No labels yet"),
        (lambda: {"evaluator": counted([[0, 1]], [1])}, "unknown", "Too few"),
        (lambda: {"evaluator": counted([[1, 1]] * 99, [1] * 99)}, "warn", "chance"),
        (lambda: {"since_cases": 3600}, "unknown", "No cases for 60 minutes"),
        (lambda: {"since_labels": 3 * 86400}, "unknown", "No labels for 3 days"),
        (lambda: {"status": "learning"}, "unknown", "learning"),
        (lambda: {"status": "thin"}, "unknown", "Too few"),
        (lambda: {"alerting": Alerting(kinds=())}, "unknown", "turned off"),
        (lambda: {"learned": 0.99}, "warn", "below its baseline"),
        (lambda: {"baseline": {1: 0.99}}, "warn", "below its baseline"),
    ],
)
def test_it_is_not_fine_without_evidence(facts, level, words):
    said = verdict(**facts())
    assert (said.level, words in said.headline) == (level, True)
    assert "fine" not in " ".join(said)


@pytest.mark.parametrize("kind", SEVERITY)
def test_every_kind_of_alert_has_a_headline(kind):
    assert verdict(firing=[alert(kind)]).level == SEVERITY[kind]


def test_a_page_outranks_warnings_and_says_where():
    firing = [alert("scores"), alert("accuracy", "size", ">19"), alert("accuracy")]
    assert verdict(firing=firing) == (
        "page",
        "Accuracy has dropped overall and in size >19",
        "2 pages and 1 warning firing. Top-1 accuracy is 88.3% on 1,200 cases since the start.",
    )


def test_a_warning_hides_neither_a_bad_figure_nor_a_lack_of_labels():
    firing = [alert("new_stratum", "size", ">19")]
    assert verdict(firing=firing, learned=0.99).headline == "Accuracy is below its baseline"
    assert "No labels for 3 days" in verdict(firing=firing, since_labels=3 * 86400).detail


def test_a_stratum_that_was_always_bad_is_named():
    evaluator = Evaluator()
    evaluator.update(ranks=[1] * 910 + [9] * 90, by={"size": ["a"] * 900 + ["b"] * 100})
    assert "In size = b it is only 10.0%" in verdict(evaluator).detail
    assert "only" not in verdict().detail


@pytest.mark.parametrize("kind", SEVERITY)
def test_a_gist_does_not_repeat_the_message(kind):
    event = alert(kind)
    event.message = "Overall: it broke."
    assert "Overall" not in gist(event)


def test_a_daemon_in_trouble_never_says_fine_and_never_hides_a_page():
    fine, page = verdict(), verdict(firing=[alert("accuracy")])
    assert tempered(fine, None, []) == fine
    assert tempered(fine, "the disk is full", []).level == "page"
    warned = tempered(fine, None, ["shard 2 is missing"])
    assert (warned.level, "shard 2 is missing" in warned.detail) == ("warn", True)
    assert tempered(page, "the disk is full", []).headline == page.headline
