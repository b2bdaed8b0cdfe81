"""The page of `play` in a real browser, at the widths of a desktop and a phone."""

import base64
import io
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from play_server import serving
from support import CSGO, SIZE, scores, sliding_episode, store_of, tiny_model, write_teco
from tiny import remembering

from stabletrain.config.model import ModelSettings
from stabletrain.config.yaml_files import read_yaml
from stabletrain.data.importing.videos import read_frames
from stabletrain.data.store import Episode
from stabletrain.loading import save_model
from stabletrain.models.base import World
from stabletrain.play import saving
from stabletrain.play.starts import Opening

expect = pytest.importorskip("playwright.sync_api").expect
BACK = "Back at the mark. Is it the same view?"


class Gliding(World):
    """A world with Doom's friction. If it `forgets`, its scenery changes with every turn to the right."""

    def __init__(self, forgets):
        self.forgets, self.scenery, self.yaw, self.place, self.speed = forgets, 0, 0, 0, 0

    def frame(self):
        wave = np.sin(np.arange(SIZE[1]) / 2 + self.yaw + self.place / 4 + self.scenery)
        return np.broadcast_to(128 + 100 * wave, (3, *SIZE)).astype(np.uint8)

    def step(self, action):
        left, right, forward, back = (name in CSGO.label(action[0]) for name in ("mouse_x_-60", "mouse_x_+60", *"ws"))
        self.yaw, self.scenery = self.yaw + left - right, self.scenery + (right and self.forgets)
        self.speed = 0.74 * self.speed + forward - back
        self.place += self.speed
        return torch.tensor(self.frame())[None]


@pytest.fixture(scope="module")
def walked(tmp_path_factory):
    """Data whose player walks, turns, jumps and rests, and does nothing else."""
    steps = [["w"], ["s"], ["space"], ["mouse_x_-60"], ["mouse_x_+60"]]
    actions = np.stack([CSGO.vector(names) for names in steps + [[]] * 200])
    frames = np.stack([Gliding(False).frame()] * (len(actions) + 1))
    return store_of(tmp_path_factory.mktemp("walked") / "store", [Episode(f"{n}", frames, actions) for n in range(8)])


def visit(page, server):
    page.goto(f"http://localhost:{server.server_address[1]}/")
    expect(page.locator(".name")).to_have_text(list(server.walk.models))
    return page


@pytest.fixture
def walk(page, world, walked, tmp_path, monkeypatch):
    """The page is open on a perfect model, and on one that forgets, whose name looks like markup."""
    monkeypatch.chdir(tmp_path)
    worlds = iter([False, True] * 9)
    monkeypatch.setattr(Opening, "begin", lambda *_: Gliding(next(worlds)))
    odd = shutil.copytree(world / "model", "<img src=x>")
    with serving([world / "model", odd], walked.folder, "walks") as server:
        visit(page, server)
        yield server.walk


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def pixels(image):
    url = image.get_attribute("src")
    return np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


def test_a_mark_in_a_slide_waits_for_rest_and_the_return_is_measured(page, walk):
    press(page, *"wwwwwm", "ArrowLeft", "ArrowLeft", "b")
    expect(page.locator("#place")).to_have_text(BACK)
    expect(page.locator(".verdict")).to_have_text(["Close to the mark", "Lost: unlike the mark"])
    for card, (least, most) in zip(page.locator(".model").all(), [(0, 2), (50, 255)], strict=True):
        gap = np.abs(pixels(card.locator(".now")).astype(int) - pixels(card.locator(".marked"))).mean()
        assert least <= gap <= most
        assert card.locator(".difference").inner_text() == f"{gap:.1f}"
        assert (pixels(card.locator(".difference-map")).mean() > 50) == (least > 0)
    for part in (".now", "#keys", "#place"):  # one can drive and watch without scrolling
        expect(page.locator(part).last).to_be_in_viewport(ratio=1)


def test_only_learned_keys_are_offered_in_words_and_neither_a_jump_nor_ones_own_return_confuses_it(page, walk):
    words = ["←Turn left", "→Turn right", "WWalk forward", "SWalk back", "SpaceJump"]
    expect(page.locator("#keys button")).to_have_text(words)
    expect(page.locator(".about").first).to_contain_text("Its context is 4 frames, and it has no memory method.")
    expect(page.locator("#experiments button")).to_have_count(3)
    press(page, "6", "ArrowLeft", "ArrowLeft")
    expect(page.locator("#place")).to_have_text("The way back to the mark is 2 steps.")
    for _ in range(2):
        page.get_by_role("button", name="Turn right").click()
    expect(page.locator("#place")).to_have_text(BACK)
    press(page, "ArrowLeft", "Space")
    expect(page.locator("#caveats")).to_contain_text("“Jump” cannot be undone")
    page.get_by_role("button", name="Return to the mark").click()
    expect(page.locator("#place")).to_have_text(BACK)
    assert len(walk.actions) == 7


def test_an_unsaved_walk_is_kept_and_its_video_suits_a_slide(page, walk, cli, world, monkeypatch):
    captions, draw = set(), saving.side_by_side
    monkeypatch.setattr(saving, "side_by_side", lambda frames, step: captions.update(frames) or draw(frames, step))
    press(page, "ArrowLeft", "ArrowLeft", "n")
    page.get_by_role("button", name="Keep walking").click()
    press(page, "ArrowLeft")
    expect(page.locator("#count")).to_have_text("Step 3")
    press(page, "n")
    page.get_by_role("button", name="Save it, then").click()
    expect(page.locator("#count")).to_have_text("Step 0")
    press(page, "ArrowRight")
    expect(page.locator("#count")).to_have_text("Step 1")
    expect(page.locator("#saved")).to_contain_text("eval.protocol=walks/walk-1.yaml")
    video = list(read_frames(Path("walks/walk-1.mp4")))
    assert len(video) == 4
    assert video[0].shape[2] >= 1280
    assert sorted(caption[-11:] for caption in captions) == sorted(name[-11:] for name in walk.models)
    assert read_yaml(Path("walks/walk-1.yaml")) == {"out": [["mouse_x_-60"]] * 3, "back": "inverse"}
    settings = ["eval.protocol=walks/walk-1.yaml", "eval.episodes=2", "eval.distances=mse", "out=scored"]
    cli("evaluate", world / "model", f"data.path={world / 'store'}", *settings)
    assert scores("scored")["loop"] == {"name": "walk-1", "out": 3, "back": 3}


def test_a_saved_protocol_says_which_part_of_the_video_it_is(page, walk):
    press(page, "ArrowLeft", "ArrowLeft", "ArrowRight", "ArrowRight", *["ArrowRight"] * 3, *["ArrowLeft"] * 3, "v")
    part = "from the view of step 4 straight to that of step 7, and back"
    expect(page.locator("#saved")).to_contain_text(f"all 10 steps as walks/walk-1.mp4 and the last loop, {part}")
    assert part in Path("walks/walk-1.yaml").read_text()
    assert read_yaml(Path("walks/walk-1.yaml"))["out"] == [["mouse_x_+60"]] * 3


def test_a_page_that_is_reloaded_in_a_slide_goes_on(page, walk):
    address = page.url
    page.goto("about:blank")
    walk.step(["KeyW"])
    page.goto(address)
    expect(page.locator("#count")).to_have_text("Step 17")


@pytest.mark.parametrize("marks_the_smear", [False, True])
def test_a_grey_smear_is_lost_however_much_worse_the_way_was(page, walk, marks_the_smear):
    shades = iter([128] * marks_the_smear + [0, 128])
    walk.viewers[1].world.step = lambda action: torch.full((1, 3, *SIZE), next(shades), dtype=torch.uint8)
    press(page, *["ArrowLeft", "m"] * marks_the_smear, "ArrowLeft", "b")
    expect(page.locator(".verdict")).to_have_text(["Close to the mark", "Lost: the picture has faded"])


def test_it_follows_another_tab_and_reports_a_stalled_or_restarted_server(page, world, tmp_path):
    with serving([world / "model"], world / "store", tmp_path) as server:
        first = pixels(visit(page, server).locator(".marked"))
        other = visit(page.context.new_page(), server)
        press(other, "ArrowLeft", "m")
        expect(page.locator("#count")).to_have_text("Step 1")
        expect(page.locator(".marked")).to_have_attribute("src", page.locator(".now").get_attribute("src"))
        assert not np.array_equal(pixels(page.locator(".marked")), first)
        other.close()
        server.worker.submit((stall := threading.Event()).wait, 90)
        expect(page.locator("#trouble")).to_contain_text("No answer for")
        stall.set()
        expect(page.locator("#trouble")).to_be_hidden()
    expect(page.locator("#trouble")).to_contain_text("not answering")
    renamed = [shutil.copytree(world / "model", tmp_path / name) for name in ("one", "two")]
    with serving(renamed, world / "store", tmp_path, server.server_address[1]):
        expect(page.locator(".name")).to_have_text(list(map(str, renamed)))
        expect(page.locator("#message")).to_contain_text("restarted")
        assert np.array_equal(pixels(page.locator(".marked").first), first)


def test_it_shows_what_memory_recalls_on_a_suggested_walk(page, tmp_path):
    write_teco(tmp_path / "data")
    model = remembering("diamond")
    torch.nn.init.constant_(model.extensions["memory"].from_features.bias[:1], 1)  # it trusts real frames
    save_model(model, tmp_path / "model")
    with serving([tmp_path / "model"], tmp_path / "data", tmp_path) as server:
        visit(page, server).wait_for_function("[...document.images].every(one => one.src && one.complete)")
        assert page.evaluate("Promise.all([...document.images].map(one => one.decode())).then(() => true)")
        mark, now = (page.locator(name).bounding_box() for name in (".marked", ".now"))
        assert [mark[key] for key in ("y", "width", "height")] == pytest.approx(
            [now[k] for k in ("y", "width", "height")], abs=1
        )
        expect(page.get_by_text("Turn for 16 steps, then return.")).to_be_visible()
        page.get_by_role("button", name="Look away and back").click()
        expect(page.locator("#place")).to_have_text(BACK)
        assert np.argmax(server.walk.actions, axis=1).tolist() == [0] * 16 + [1] * 16
        recalled, viewer = pixels(page.locator(".recalled")), server.walk.viewers[0]
        assert recalled[..., 3].all()
        assert np.abs(recalled[..., :3].astype(int) - pixels(page.locator(".marked"))).max() < 3
        expect(page.locator(".known")).to_contain_text("100%")
        expect(page.locator(".trust")).to_contain_text(f"{viewer.recollection.trust.mean():.0%}")
        expect(page.locator(".trust-map")).to_be_visible()


def test_it_shows_the_upsamplers_picture(page, tmp_path):
    episodes = [replace(e, full_frames=e.frames.repeat(2, 2).repeat(2, 3)) for e in map(sliding_episode, range(4))]
    model = tiny_model()
    model.configure(ModelSettings(upsampler={"new": {"factor": 2, "channels": [8]}}))
    save_model(model, tmp_path / "model")
    with serving([tmp_path / "model"], store_of(tmp_path / "data", episodes).folder, tmp_path) as server:
        before = pixels(visit(page, server).locator(".now"))
        press(page, "ArrowLeft")
        expect(page.locator("#count")).to_have_text("Step 1")
        small, previous = torch.tensor(server.walk.viewers[0].frame), torch.tensor(before).movedim(2, 0)
        expected = model.eval().upsample(small[None, None], previous[None], server.walk.viewers[0].seed)[0, 0]
        assert expected.shape == (3, 24, 32)
        assert np.array_equal(pixels(page.locator(".now")), expected.movedim(0, 2))
        expect(page.locator(".about")).to_contain_text("enlarges 12×16 to 24×32")
