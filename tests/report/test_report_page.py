"""Reports in a real browser, at the widths of a desktop and a phone."""

import io
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from support import scores

from stabletrain.config.resolve import merge, parse_overrides, resolve_recipe
from stabletrain.evaluation.result import Result
from stabletrain.evaluation.saved_models import evaluation_config, score_saved_model
from stabletrain.report import meanings
from stabletrain.report.comparison import compare
from stabletrain.report.loopnav import write_loopnav
from stabletrain.report.run_page import write_evaluation, write_run_report
from stabletrain.training.run import train
from stabletrain.utils.files import read_json, write_json

expect = pytest.importorskip("playwright.sync_api").expect
ODD = "<script>window.hacked=1"
LONG = "a-very-long-name-of-a-run-" * 4
NAMES = [f"{LONG}1", f"{LONG}2", "記憶あり", "記憶なし", "Память $x$"]
BEFORE, AFTER = "Before (step 0)", "After (step 6)"


def copy_with(run, name, *words):
    """A copy of a run that was launched with other settings."""
    marker = shutil.copytree(run, run.parent / name) / "run.json"
    stored = read_json(marker)
    write_json(marker, stored | {"settings": merge(stored["settings"], parse_overrides(words))})
    return marker.parent


@pytest.fixture(scope="module")
def reports(recipe, tmp_path_factory):
    """A report of each kind. In `helped`, After's loops are Before's a tenth as bad, and in another order."""
    folder = tmp_path_factory.mktemp("reports")
    train(config := resolve_recipe(str(recipe), [f"out={folder / 'run'}", "eval.episodes=20", "eval.every=6"]))
    before, after = Result.read(folder / "run/evaluations/test-0000000"), Result.read(folder / "run")
    before.add_flag("blurred", "detail falls")
    after.record["flags"], after.record["worst"] = [], sorted(before.previews)[-2:]
    for number in after.record["worst"]:
        after.videos[number] = after.videos[0]
    for loop in after.record["loops"]:
        loop["values"]["2"] = {name: value and value / 10 for name, value in loop["values"]["2"].items()}
    after.scores["ws_mse"] |= {"mean": 0.1, "ci95": [0.09, 0.11]}
    write_run_report(folder / "helped", config, {BEFORE: before, AFTER: after}, [], ["A small remark."])

    rows = [{"kind": "train", "step": n, "loss": n, "lr": 1, "samples_per_second": 1} for n in (1, 2)]
    rows.append({"kind": "validation", "step": 6, "ws_mse": 0.1, "flagged": 1.0, "flag_wrong_speed": 1.0})
    after.set_validation(rows[-1])
    write_run_report(folder / "doubted", config, {BEFORE: before, AFTER: after}, rows, [])
    copies = [shutil.copytree(folder / "run", folder / f"copy-{n}") for n in range(len(NAMES))]
    compare(copies, folder / "named", chosen=NAMES)

    changes = ["eval.every=2", "train.log_every=1", "methods.coherence.weight=2"]
    runs = [folder / "run", copy_with(folder / "run", "run-1", "seed=1"), copy_with(folder / "run", ODD, *changes)]
    compare(runs, folder / "compared")

    replay = ["eval.protocol=replay", "eval.length=4", "eval.replay.drift=0", "eval.episodes=6", "eval.distances=mse"]
    config = evaluation_config(str(folder / "run"), parse_overrides(replay))
    write_evaluation(folder / "replay", "evaluate", config, "mine", score_saved_model(config))

    groups = {
        group: {"sgcs": {"mean": mean, "deviation": 0.1, "n": 2}, "empty_frames": 0, "frames": 9}
        for group, mean in (("TURN 60-90", 0.8), ("ABA 5", 0.3))
    }
    protocol = {"segmenter": {"name": "SAM 3"}, "sizes": ["36×64"], "benchmark": None, "stale_actions": False}
    record = {"groups": groups, "protocol": protocol, "model": {}, "notes": [], "clips": [{"size": [36, 64]}] * 4}
    write_loopnav(folder / "loopnav", record | {"published_segmenter": True})
    return folder


def visit(page, path):
    """Whatever the page, it asks for nothing, runs no user's text, and keeps each interval on one line."""
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert page.evaluate("window.hacked") is None
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    intervals = page.locator("p .interval, .interval .small, .interval:not(:has(*))")
    assert max(intervals.evaluate_all("all => all.map(one => one.getBoundingClientRect().height)"), default=0) < 25
    assert page.locator("body, .scroll:has(table)").evaluate_all(
        "all => all.every(o => o.scrollWidth <= o.clientWidth)"
    )
    shrunk = page.locator(".panels img").evaluate_all("all => all.map(image => image.width / image.naturalWidth)")
    assert min(shrunk, default=1) > 0.6  # so that 10-point text is over 11 pixels high


def shown(screen):
    picture = Image.open(io.BytesIO(screen.screenshot())).convert("RGB").resize((16, 12), Image.Resampling.NEAREST)
    return np.array(picture).transpose(2, 0, 1).astype(int)


def test_a_run_opens_on_its_verdict_and_a_before_and_after_that_plays(page, reports):
    visit(page, reports / "helped/report.html")
    expect(page.locator("h1")).to_contain_text("Fine-tuning helped")
    expect(page.locator("#opening figcaption b")).to_have_text(["Real start", BEFORE, AFTER])
    expect(page.locator("#opening .loop")).to_be_in_viewport(ratio=1)
    page.wait_for_function("document.querySelector('#opening input').value == 1")  # with no click
    video = Result.read(reports / "run").videos[0]
    for step in (1, 4):
        page.locator("#opening input").fill(str(step))
        assert np.abs(shown(page.locator("#opening .video").last) - video[step]).mean() < 1
    assert not page.locator(".bad").count()
    assert page.get_by_text("A small remark.").bounding_box()["y"] > 800
    expect(page.locator("#meaning")).to_contain_text(meanings.WS)
    expect(page.locator("#trust")).to_contain_text(meanings.FLAG)
    expect(page.locator(".flags.plain")).to_contain_text(meanings.FLAGS["blurred"])


def test_the_worst_loops_say_whose_they_are_and_lack_neither_model(page, reports):
    visit(page, reports / "helped/report.html")
    expect(page.locator("#worst summary").nth(0)).to_have_text(f"Worst loops of {AFTER}")
    expect(page.locator("#worst summary").nth(1)).to_have_text(f"Worst loops of {BEFORE}")
    for loop in page.locator("#worst .loop").all():
        assert loop.locator(".video").count() == 2
    expect(page.locator("#worst figcaption").nth(1)).to_contain_text("shown compressed")


@pytest.mark.parametrize("kind", ["run", "replay"])
def test_every_row_says_what_it_means_and_which_way_is_better(page, reports, kind):
    visit(page, reports / kind / "report.html")
    expect(page.locator("#meaning")).to_contain_text("scored at 12×16 pixels")
    expect(page.locator("#opening figcaption b").first).to_have_text("Real start" if kind == "run" else "Recorded")
    titles = page.locator("th[scope]").evaluate_all("all => all.map(title => title.innerText.split('\\n'))")
    references = scores(reports / kind)["references"]
    assert len(titles) > 10
    assert references.keys() <= {title for title, *_ in titles}
    for title, *meaning in titles:
        advises = any(words in "".join(meaning) for words in ("is better", "is right"))
        assert title == "Flags" or (len("".join(meaning)) > 30 and (advises or title in references)), title
    legend = page.locator(".legend").last.locator("path") if kind == "replay" else page.locator(".legend path")
    looks = legend.evaluate_all("all => all.map(line => line.outerHTML)")
    assert len(set(looks)) == len(looks) > len(references)


def test_a_comparison_names_the_setting_that_differs_and_its_seeds(page, reports):
    visit(page, reports / "compared/report.html")
    rows = page.locator("section", has=page.get_by_role("heading", name="What differs")).locator("tbody tr")
    expect(rows.locator("th, td")).to_have_text(["methods.coherence", "off", "on"])
    assert [path.name for path in (reports / "compared").glob("against-*.png")] == ["against-methods.coherence.png"]
    expect(page.locator(".bars b").nth(0)).to_have_text("run (2 seeds)")
    expect(page.locator(".bars b").nth(1)).to_have_text(ODD)
    expect(page.locator("#trust")).to_contain_text(meanings.SEEDS_TOO)
    expect(page.locator("h1")).not_to_contain_text("is best")
    expect(page.get_by_role("heading", name="Figure 5")).to_contain_text("with 95% intervals")


def test_loopnav_says_what_its_score_is(page, reports):
    visit(page, reports / "loopnav/loopnav.html")
    expect(page.locator("h1")).to_contain_text("0.300 (ABA 5) to 0.800 (TURN 60-90); higher is better")
    expect(page.locator(".terms")).to_contain_text(str(meanings.LOOPNAV_COLUMNS["SGCS"]))


def test_a_flag_in_validation_and_a_rising_loss_are_said(page, reports):
    visit(page, reports / "doubted/report.html")
    expect(page.locator(".verdict.unsure h1")).to_contain_text("On the validation loops it is flagged (wrong_speed).")
    expect(page.get_by_text("It rose from about 1.000 to 2.000. A critic that learns")).to_be_visible()


def test_a_strip_shows_the_return_beside_the_start(page, reports):
    visit(page, reports / "run/report.html")
    video, frames = Result.read(reports / "run/evaluations/test-0000000").videos[0], page.locator(".strips img")
    page.locator(".strips b").first.evaluate("caption => caption.scrollIntoView({inline: 'start'})")
    for place, step in enumerate((0, -1)):
        expect(frames.nth(place)).to_be_in_viewport(ratio=1)
        assert np.abs(shown(frames.nth(place)) - video[step]).mean() < 8


def test_each_flag_stands_beside_its_cause_in_the_table_of_checks(page, reports):
    for kind in ("run", "replay"):
        visit(page, reports / kind / "report.html")
        table = page.locator("section", has=page.get_by_role("heading", name="Checks", exact=True))
        cells = table.locator("td:last-child").all_inner_texts()
        assert set(re.findall(r"raises (\w+)", " ".join(cells))) == {f["name"] for f in scores(reports / kind)["flags"]}
        assert scores(reports / kind)["flags"]


def test_long_and_foreign_names_stay_whole_and_equal_curves_stay_apart(page, reports):
    visit(page, reports / "named/report.html")
    expect(page.locator(".strips b").nth(2)).to_have_text("Loop 0: 記憶あり")
    entries = page.locator(".legend li").all()[: len(NAMES)]
    assert len({entry.locator("path").get_attribute("stroke-dasharray") for entry in entries}) == len(NAMES)
    assert len({entry.locator("text").text_content() for entry in entries}) == len(NAMES)
    page.set_content((reports / "named/figure5.svg").read_text())
    inside = (
        "all => all.map(one => one.getBoundingClientRect().right <= one.ownerSVGElement.getBoundingClientRect().right)"
    )
    assert all(page.locator("text").evaluate_all(inside))
    drawn = "".join(page.locator("text").all_text_contents())
    assert all(name.replace(" ", "") in drawn.replace(" ", "") for name in NAMES)
    page.goto("about:blank")
