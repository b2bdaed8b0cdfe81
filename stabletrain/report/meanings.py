"""What every score, check, flag and reference row means. Pages, tables and the terminal all take their words here."""

from dataclasses import dataclass

from stabletrain.evaluation.measures.checks import LIMITS
from stabletrain.evaluation.protocols.loop.measuring import PASTED, SIMULATOR, TRUE_VIDEOS, UNRELATED
from stabletrain.evaluation.protocols.recorded import MEAN_FRAME, ONE_COLOUR, REPEATED
from stabletrain.evaluation.protocols.replay.measuring import EXACT, TURNED
from stabletrain.evaluation.protocols.revisit import ANOTHER, NEAREST

LOWER, HIGHER = "lower is better", "higher is better"
WS_FORMULA = "WS = 2 · d(a, c) / (d(a, b) + d(c, b))"
WS = (
    "World Stability (WS) asks whether a view is still there when the model comes back to it. From a real frame a, "
    "the model moves away to frame b, then returns to frame c, which should look like a again. WS is the distance d "
    "between a and c, as a share of how far b is from both. Lower is better: 0 is a perfect return, and about 1 is "
    "no memory. Well above 1, the picture has usually decayed on the way."
)
REPLAY = (
    "The replay error asks whether the model predicts what really happened. It is given real frames and the actions "
    "that were recorded next, and each frame that it draws is compared with the recorded one. Lower is better, and 0 "
    "is an exact match. Unlike a loop, this cannot be won by showing an old frame again."
)
REVISIT = (
    "The revisit error asks whether the model remembers a place when it comes back. It is given real frames and the "
    "actions that were recorded next, which return to a view that has left its context. Its last frame is compared "
    "with the recorded one. Lower is better, and 0 is an exact match."
)
PROTOCOLS = {"ws": WS, "replay": REPLAY, "revisit": REVISIT}
TITLES = {"ws": "World Stability", "replay": "Replay", "revisit": "Revisit"}
FLAG = (
    "A flag is a failed check. A score can be good for a bad reason, as when a model ignores its actions or blurs "
    "everything, so each model's motion and looks are compared with real frames. A flagged score is no evidence of "
    "memory, and should not be quoted without its flag."
)
INTERVAL = "Square brackets hold a 95% interval: the range in which the mean would likely lie with many more {unit}s."
PAIRED = (
    "The models ran the same {unit}s, so a difference is taken {unit} by {unit}. It counts only if its whole interval "
    "lies on one side of 0."
)
ONE_SEED = "Intervals cover the choice of {unit}s. Training again with another seed could give another result."
SEEDS_TOO = "A row of several seeds is their mean, and its intervals cover the seeds as well as the loops."
LOOP_LIMIT = (
    "A good WS shows that what was seen is kept. A loop that retraces its steps is an easy test of that, since showing "
    "the same frames again is enough. eval.protocol=revisit is a harder one, since it comes back by another way."
)
PARTS = (
    "WS is discrepancy over dynamics. Discrepancy is how far the return is from the start, and lower is better. "
    "Dynamics is how much the view changed on the way; a model that only raises it lowers WS without remembering more."
)
CURVES = "Bands are 95% intervals. Grey lines are the references, and may leave the panel."
LOOPNAV = (
    "LoopNav asks whether a model can draw the way back to a place. The model is shown the real way out, draws the "
    "way back from the recorded actions, and is compared with the true video. TURN turns away and back by so many "
    "degrees. ABA walks out and back, and ABCA round a triangle, over so many blocks."
)


@dataclass(frozen=True)
class Meaning:
    """What a number measures, and which values are good."""

    text: str
    better: str = LOWER

    @property
    def advice(self) -> str:
        """`better` as a sentence."""
        return self.better and f"{self.better[0].upper()}{self.better[1:]}."

    def __str__(self) -> str:
        return f"{self.text} {self.advice}".strip()


_DISTANCES = {
    "lpips": "LPIPS, a perceptual distance",
    "dino": "the features of DINOv2, an image network",
    "mse": "the pixels' mean squared error",
    "aligned_dino": "DINOv2's features, where two aligned views overlap",
    "met3r": "MEt3R, a measure of 3D consistency",
    "met3r_unguarded": "MEt3R as published, which gives 0 to views that share nothing",
}
_BY_DISTANCE = {
    "ws_": "World Stability, measured with {}. 0 is a perfect return, and about 1 is no memory.",
    "way_back_": "Each returning frame against the model's own outward frame at that pose, by {}.",
    "truth_": "Each frame against the true one, by {}. A model can keep to its own inventions and still be wrong.",
    "far_end_": "The turning point b against the true view there, by {}.",
    "before_last_": "The last frame but one against the true one, by {}. Copying the first frame does badly here.",
    "replay_": "Each drawn frame against the recorded one, by {}.",
    "revisit_": "The last drawn frame against the recorded one, by {}.",
    "turned_": "The revisit error, by {}, where the player is within a step of the old view.",
    "walked_": "The revisit error, by {}, where the player is a step or more from the old view.",
    "context_only_": "The revisit error, by {}, when the model is given only the real frames that fit its context.",
    "gain_": "How much the older real frames lower the revisit error, by {}. Without memory it is 0.",
    "seen_": "The error where a real frame showed the scene and it then left the view, by {}. This measures memory.",
    "unseen_": "The error where no real frame showed the scene, by {}. Memory cannot help here.",
}
_SCORES = {
    "discrepancy": Meaning("How far the last frame c is from the first frame a: the top of the WS fraction."),
    "dynamics": Meaning(
        "How far the turning point b is from a and c: the bottom of the fraction. If it rises, WS falls.",
        "nearer to the value of the true frames is better",
    ),
    "mse": Meaning("The mean squared error between the first frame and the last."),
    "psnr": Meaning("How well the pixels of the first frame and the last agree, in decibels.", HIGHER),
    "ssim": Meaning("How alike the first frame and the last are in structure, up to 1.", HIGHER),
    "fvd": Meaning("How unlike real clips the videos are as a set. Compare it only at equal n."),
    "kid": Meaning("How unlike real frames those of a long run are as a set. A frozen frame also scores near 0."),
    "misalignment": Meaning("How far each frame was shifted to fit the recorded one, in frame widths."),
}
_REPLAY_PSNR = Meaning("How well drawn and recorded pixels agree, in decibels. It rewards blur.", HIGHER)
_UNKNOWN = Meaning("", "")


def score_meaning(name: str, is_replay: bool = False) -> Meaning:
    """Of a score in scores.json, such as `ws_lpips`, or of one of the parts of WS."""
    if prefix := next((prefix for prefix in _BY_DISTANCE if name.startswith(prefix)), None):
        distance, better = name.removeprefix(prefix), HIGHER if prefix == "gain_" else LOWER
        return Meaning(_BY_DISTANCE[prefix].format(_DISTANCES.get(distance, f"the distance {distance}")), better)
    return _REPLAY_PSNR if is_replay and name == "psnr" else _SCORES.get(name, _UNKNOWN)


def _share_of_real(text: str, low: float, high: float | None = None) -> Meaning:
    limits = f"outside {low:g} to {high:g}" if high else f"under {low:g}"
    return Meaning(f"{text}, as a share of the real frames'.", f"1 is right; flagged {limits}")


def _fault(text: str, name: str) -> Meaning:
    return Meaning(text, f"0 is right; flagged beyond {LIMITS[name]:g}")


CHECKS = {
    "speed": _share_of_real("How fast the picture moves", LIMITS["slow"], LIMITS["fast"]),
    "change": _share_of_real("The steps in which anything moves, beyond noise and flicker", LIMITS["still"]),
    "continuity": Meaning(
        "The share of frames that follow from the one before.", f"1 is right; flagged under {LIMITS['continuity']:g}"
    ),
    "pasted": _fault("The share of loops that jump or dissolve to their first frame.", "pasted"),
    "teleport": _fault(
        "Of the videos that should end elsewhere, the share that end at home; undefined if there are none.", "teleport"
    ),
    "no_way_out": _fault("The share of loops whose turning point is the start.", "no_way_out"),
    "contrast": _share_of_real("Contrast at its worst", LIMITS["contrast"]),
    "detail": _share_of_real("Fine detail at its worst", LIMITS["blurred"], LIMITS["noisy"]),
    "sharpness": _share_of_real("The strength of edges at its worst, leaving grain out", LIMITS["blurred"]),
    "saturation": _share_of_real("Saturation at its worst", LIMITS["saturation"], 1 / LIMITS["saturation"]),
    "colour_shift": _fault("The largest drift of a mean colour, on a scale from -1 to 1.", "colour_shift"),
    "glitch": _fault("How much worse b or c follows from the frame before than other frames do.", "glitch"),
}


LOOPNAV_COLUMNS = {
    "SGCS": Meaning("How well the objects in the drawn and the true frames match in kind and place, up to 1.", HIGHER),
    "LPIPS": Meaning("A perceptual distance between the drawn and the true frames."),
    "SSIM": Meaning("How alike the drawn and the true frames are in structure, up to 1.", HIGHER),
    "FVD": _SCORES["fvd"],
    "Empty": Meaning("The frames in which no object was detected on either side. Their SGCS is 0.", ""),
}

FLAGS = {
    "undefined": "Many loops have no score, usually because the picture is frozen, and the mean leaves them out.",
    "still": "The picture hardly moves. A model that ignores its actions has nothing to remember.",
    "still_wins": "A still picture predicts the recording as well, so the score shows no skill.",
    "wrong_way": "The picture moves against the action. An axis may be mirrored, or the actions mapped wrongly.",
    "wrong_speed": "The model moves too slowly or too fast, so it did not take the path that was asked for.",
    "incoherent": "Frames do not follow from one another, as with noise or cuts, so they show no one world.",
    "pasted": "The picture cuts or fades to its first view without moving there. Random cuts can look like that too.",
    "teleport": "The model ends on its first view even where the true player does not.",
    "no_way_out": "The loop never leaves its first view, so WS divides by next to nothing. Choose another protocol.",
    "trained_on": "The model has trained on episodes that are scored, so it may know them by heart.",
    "glitch": "One of the frames that WS looks at is unlike its neighbours, so the score misjudges the loop.",
    "flat": "The picture fades towards one colour, and faded frames all look alike.",
    "blurred": "The picture loses its detail, so the score reflects blur as much as memory.",
    "noisy": "Grain builds up, so the score reflects noise as much as memory.",
    "off_colour": "The colours drift, so the score reflects that drift as much as memory.",
}

REFERENCES = {
    SIMULATOR: (
        "The game's true frames. A real loop may end off its start, and things move, so a model that scores lower is "
        "closer to its first frame than the game is, and not more accurate."
    ),
    TRUE_VIDEOS: "The true videos that were given: what a perfect model scores.",
    UNRELATED: "Real frames from other places: what no memory at all scores.",
    PASTED: "A cheat that shows the first frame again. It scores a perfect 0, which is why there are flags.",
    REPEATED: "The last real frame, held still: what predicting nothing scores.",
    MEAN_FRAME: "The mean of the real frames that the model was given, held still.",
    ONE_COLOUR: "The mean colour of those frames, all over the picture.",
    NEAREST: "The given frame whose pose is nearest to the last view: what finding the right old frame scores.",
    ANOTHER: "The last frame of a clip from another recording: what a sharp picture of the wrong place scores.",
    TURNED: "Real frames turned to follow the actions: memory with no network.",
    EXACT: "The game itself, given the actions as coarsely as the model is: about the best that is possible.",
}
"""A reference row is a video made without the model, and scored on the same starts."""
