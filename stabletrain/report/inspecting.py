"""`stabletrain inspect`: what a model or a dataset is, and whether the data's actions fit its frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from stabletrain.config.actions import ActionSpace
from stabletrain.config.data import DataSettings
from stabletrain.config.schema import Config
from stabletrain.config.yaml_files import dump_yaml
from stabletrain.data.action_fixes import Mending, toggled
from stabletrain.data.action_proposal import WAYS, Move, moves_of, propose
from stabletrain.data.dataset import check_actions, find_data, usual_actions
from stabletrain.data.importing.folders import import_notes
from stabletrain.data.store import Episode, EpisodeStore, Source
from stabletrain.evaluation.measures import action_agreement as agreement
from stabletrain.evaluation.measures.real_motion import step_motion
from stabletrain.loading import is_model, read_checkpoint
from stabletrain.report.pictures import contact_sheet
from stabletrain.report.text import print_table
from stabletrain.storage.outputs import WRITTEN, publish_text, publishing, writable
from stabletrain.utils.errors import UserError
from stabletrain.utils.pixels import UNFITTED, shrink, size_text
from stabletrain.utils.terminal import say

EPISODES, STEPS, WIDTH = 16, 150, 112  # how much of the data is looked at, and how closely
SHEET, ACTIONS = "contact-sheet.png", "actions.yaml"


@dataclass
class Findings:
    frame_size: list[int]
    space: ActionSpace
    """The proposed one, if there is one."""
    moves: dict[str, Move]


def _inverse(space: ActionSpace, index: int) -> str:
    inverse = space.inverse_index[index]
    return "none" if inverse < 0 else "-" * (space.names[index] in space.axes) + space.names[inverse]


def _fact(value: object) -> str:
    return dump_yaml(value).strip() if isinstance(value, dict) and value else str(value)


def describe_model(reference: str) -> None:
    loaded = read_checkpoint(reference)
    model, space = loaded.model, loaded.model.action_space
    facts = {"parameters": f"{model.num_parameters():,}", "frame size": size_text(model.frame_size), **model.describe()}
    print_table([["Model", reference], *([name.replace("_", " "), _fact(value)] for name, value in facts.items())])
    say(loaded.origin)
    try:
        model.require_actions()
    except UserError as reason:
        say(str(reason))
    else:
        print_table(
            [[f"Action ({space.name})", "Inverse"], *([n, _inverse(space, i)] for i, n in enumerate(space.names))]
        )


def _sample(found: EpisodeStore | Source) -> tuple[list[Episode], int]:
    """Some episodes, spread evenly, with their first frames only; and how many there are. Nothing is converted."""
    total, episodes = len(found.readers if isinstance(found, Source) else found), []
    for number in np.unique(np.linspace(0, total - 1, EPISODES).round().astype(int)).tolist():
        if isinstance(found, EpisodeStore):
            name, poses = found.index[number]["name"], found.poses(number)
            episode = Episode(name, found.frames(number), found.actions(number), poses)
        elif (read := found.read(list(found.readers)[number], say)) is None:
            continue
        else:
            episode = read
        episode.frames = np.array(episode.frames[: STEPS + 1])
        episodes.append(episode)
    if not episodes:
        raise UserError("None of the episodes that were looked at can be read.")
    return episodes, total


def _small(frames: np.ndarray) -> torch.Tensor:
    height, width = frames.shape[2:]
    size = (height, width) if width <= WIDTH else (max(1, round(height * WIDTH / width)), WIDTH)
    return torch.stack([shrink(frame, size) for frame in torch.from_numpy(frames)])


def _motion_text(motion: np.ndarray | None) -> str:
    if motion is None:
        return "-"
    axis = int(np.abs(motion).argmax())
    return "still" if abs(motion[axis]) < 0.002 else f"{WAYS[axis][int(motion[axis] < 0)]} {abs(motion[axis]):.1%}"


def _verdict(
    stretches: Sequence[agreement.Stretch], shift: int, space: ActionSpace, settings: DataSettings
) -> list[str]:
    fit, own = agreement.explained(stretches, shift), agreement.explained(stretches, 0)
    if shift:
        lines = [
            f"WARNING: the actions come {abs(shift)} frame(s) too {'late' if shift > 0 else 'early'}. Shifted, they "
            f"explain {fit:.0%} of the changes in motion, against {max(0, own or 0):.0%}. "
            f"Mend it with data.action_shift={settings.action_shift + shift}"
        ]
    elif fit is None:
        lines = ["Timing is not checked: too few changes of action visibly move the whole picture."]
    elif fit < agreement.EXPLAINED:
        lines = [
            f"Timing is not checked: the actions explain only {max(0, fit):.0%} of the changes in motion, and no shift "
            "of up to two frames helps. If they steer the camera, they may belong to other frames."
        ]
    else:
        lines = [f"Timing fits: the actions explain {fit:.0%} of the changes in motion, and no shift clearly more."]
    wrong, right = agreement.mirrored(stretches, shift, space)
    if wrong:
        mended = ", ".join(toggled(space, settings.mirror, list(wrong)))
        lines.append(f'WARNING: mirrored: {"; ".join(wrong.values())}. Mend it with "data.mirror=[{mended}]"')
    if right:
        lines.append(f"Direction fits for {', '.join(right)}.")
    elif not wrong:
        lines.append("Direction is not checked: no action that is known to go left moves the picture. See `leftwards`.")
    return lines


def _completed(space: ActionSpace, actions: np.ndarray, motion: np.ndarray, file: Path) -> ActionSpace:
    if not (proposal := propose(space, actions, motion)):
        say(
            "No action space is proposed, since no two actions were seen to move the whole picture equally far in "
            "opposite ways. For a loop, write `opposites` and `loop` in a file, and give that as data.actions."
        )
        return space
    publish_text(file, proposal.text())
    say("\n  ".join([f"Proposed action space, for data.actions={file}", *proposal.evidence]))
    return proposal.space


def describe_data(settings: DataSettings, folder: Path) -> Findings:
    """It writes a contact sheet into `folder` and, where the action space names no loop, proposes one that does."""
    found = find_data(settings, UNFITTED)
    assert isinstance(found, EpisodeStore | Source)
    if isinstance(found, EpisodeStore) and found.is_small:
        found.check_all()
    episodes, total = _sample(found)
    space = usual_actions(settings, found, np.concatenate([episode.actions for episode in episodes]))
    check_actions(found, space)
    mending, stretches, videos = Mending(settings, space), [], {}
    for episode in episodes:
        frames, actions = _small(episode.frames)[mending.first_frame :], mending.actions(episode.actions)
        videos[episode.name] = frames.numpy()
        if (count := min(len(frames) - 1, len(actions))) > 0:
            stretches.append(agreement.Stretch(actions[:count], step_motion(frames[:count], frames[1 : count + 1])))
    if not stretches:
        raise UserError("These episodes hold no steps. Give whole recordings.")
    lengths = [len(episode.actions) + 1 for episode in episodes]
    say(
        f"Data: {total} episodes ({found.kind}) of {size_text(episodes[0].frames.shape[2:])}, "
        f"{'without' if episodes[0].poses is None else 'with'} poses. The {len(episodes)} that are counted below have "
        f"{' to '.join(map(str, sorted({min(lengths), max(lengths)})))} frames."
    )
    shift = agreement.best_shift({shift: agreement.explained(stretches, shift) for shift in agreement.SHIFTS})
    counts = sum((mending.actions(episode.actions) != 0).sum(axis=0) for episode in episodes)
    columns = enumerate(zip(space.names, np.array(counts), agreement.typical_motion(stretches, shift), strict=True))
    rows = [
        [name, str(count), _inverse(space, i), "-" if name in space.idle else _motion_text(motion)]
        for i, (name, count, motion) in columns
        if count
    ]
    print_table([[f"Action ({space.name})", "Steps", "Inverse", "The picture moves (of its width)"], *rows])
    if unused := space.size - len(rows):
        say(f"{unused} of the {space.size} actions are never taken in these episodes.")
    with publishing(folder / SHEET) as partial:
        contact_sheet(videos).save(partial, "png")
    notes = import_notes(found) if isinstance(found, EpisodeStore) else []
    for line in [*notes, *_verdict(stretches, shift, space, settings), f"Contact sheet: {folder / SHEET}"]:
        say(line)
    steps = agreement.paired(stretches, shift, changes=False)
    space = space if space.loop else _completed(space, *steps, folder / ACTIONS)
    return Findings(list(episodes[0].frames.shape[2:]), space, moves_of(space, *steps))


def _is_ours(folder: Path) -> bool:
    """A user's own folder may hold a file of the sheet's name, among others."""
    names = {path.name for path in folder.iterdir()}
    return names == {SHEET} or names >= {SHEET, WRITTEN}


def inspect(target: str, config: Config) -> None:
    if is_model(target):
        describe_model(target)
    else:
        out = config.out or f"runs/inspect-{Path(target).resolve().name}"
        folder = writable(out, "out", _is_ours)
        describe_data(config.data.model_copy(update={"path": target}), folder)
