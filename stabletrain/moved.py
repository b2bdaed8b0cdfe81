"""The one table that keeps the import paths of earlier releases working. New code imports from the new places.

A row is `old module: new module`, or `module:name: the module that has the name now`, with `:its new name` if it has
one. An old module's path gives the very module that it has become, so patching through either path does the same.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

PACKAGE = "stabletrain."
MOVED = {
    "actions": "config.actions",
    "cli.commands:DryRun": "cli.arguments",
    "cli.commands:Model": "cli.arguments",
    "cli.commands:Recipe": "cli.arguments",
    "cli.commands:Settings": "cli.arguments",
    "config.resolve:section_of": "config.keys",
    "config.schema:Architecture": "config.model",
    "config.schema:CoherenceSettings": "config.methods",
    "config.schema:DinoSettings": "config.evaluation",
    "config.schema:InversePredictionSettings": "config.methods",
    "config.schema:LongContextSettings": "config.methods",
    "config.schema:LpipsSettings": "config.evaluation",
    "config.schema:MemorySettings": "config.methods",
    "config.schema:NoiseOverrides": "config.model",
    "config.schema:Pool": "config.training",
    "config.schema:RecordCommand": "config.recording",
    "config.schema:Recording": "config.recording",
    "config.schema:RefinementSettings": "config.methods",
    "config.schema:ReverseAugmentationSettings": "config.methods",
    "config.schema:SamplerOverrides": "config.model",
    "config.schema:Schedule": "config.fields",
    "config.schema:Sharpness": "config.training",
    "config.scoring": "config.evaluation",
    "data.action_tables": "data.importing.action_tables",
    "data.csgo_hdf5": "data.formats.csgo_hdf5",
    "data.dataset:READERS": "data.readers",
    "data.diamond_episodes": "data.formats.diamond_episodes",
    "data.doom": "data.recording.doom",
    "data.formats.loopnav.recorder": "data.recording.loopnav_recorder",
    "data.gym_recorder": "data.recording.gym_recorder",
    "data.importing.action_tables:poses_in": "data.importing.pose_tables",
    "data.importing:LARGEST_KEPT": "data.importing.folders",
    "data.importing:import_folder": "data.importing.folders",
    "data.loopnav": "data.formats.loopnav",
    "data.loopnav.clips": "data.formats.loopnav.clips",
    "data.loopnav.recorder": "data.recording.loopnav_recorder",
    "data.loopnav.records": "data.formats.loopnav.records",
    "data.masks": "data.formats.masks",
    "data.mending": "data.action_fixes",
    "data.naming": "data.formats.file_lists",
    "data.recorder": "data.recording.doom_recorder",
    "data.recording.doom_recorder:BEARINGS": "data.recording.doom_players",
    "data.recording.doom_recorder:MOUSE": "data.recording.doom_players",
    "data.recording.doom_recorder:MOVES": "data.recording.doom_players",
    "data.recording.doom_recorder:SLIDE": "data.recording.doom_players",
    "data.recording:record": "data.recording.command",
    "data.simulator": "data.recording.simulator",
    "data.spawn": "data.formats.spawn",
    "data.splits:MAX_LIST_BYTES": "data.split_lists",
    "data.tables": "data.importing.tables",
    "data.teco": "data.formats.teco",
    "data.teco_recorder": "data.recording.teco_recorder",
    "data.videos": "data.importing.videos",
    "devices": "utils.devices",
    "errors": "utils.errors",
    "evaluation.agreement": "evaluation.measures.action_agreement",
    "evaluation.checks": "evaluation.measures.checks",
    "evaluation.course": "evaluation.protocols.ground_truth",
    "evaluation.evaluator:CLOSURE": "evaluation.measures.per_loop",
    "evaluation.evaluator:load_distances": "evaluation.measures.per_loop",
    "evaluation.foreign": "evaluation.sources.external_model",
    "evaluation.given": "evaluation.sources.videos",
    "evaluation.interface": "evaluation.api",
    "evaluation.loopnav:FVD_FRAMES": "evaluation.loopnav.evaluator",
    "evaluation.loopnav:LoopNav": "evaluation.loopnav.evaluator",
    "evaluation.loopnav:METRICS": "evaluation.loopnav.evaluator",
    "evaluation.loopnav:Predict": "evaluation.loopnav.evaluator",
    "evaluation.loopnav_masks": "evaluation.loopnav.masks",
    "evaluation.loops": "evaluation.protocols.actions",
    "evaluation.measuring": "evaluation.measures.per_loop",
    "evaluation.protocol": "evaluation.protocols.starts",
    "evaluation.protocols.starts:NoLoop": "evaluation.protocols.actions",
    "evaluation.protocols.starts:loop_actions": "evaluation.protocols.actions",
    "evaluation.protocols.starts:outward_action": "evaluation.protocols.actions",
    "evaluation.reality": "evaluation.measures.real_motion",
    "evaluation.references": "evaluation.measures.references",
    "evaluation.scoring": "evaluation.measures.aggregate",
    "evaluation.standalone": "evaluation.saved_models",
    "exporting": "cli.exporting",
    "files": "utils.files",
    "hub": "utils.hub",
    "inert_pickle": "utils.inert_pickle",
    "inspecting": "cli.inspecting",
    "methods.memory.camera": "geometry.camera",
    "methods.memory.fitting": "geometry.fitting",
    "methods.memory.follower": "methods.memory.rollout",
    "methods.memory.rollout:JITTER_DEGREES": "methods.memory.augmentation",
    "methods.memory.rollout:JITTER_DEPTHS": "methods.memory.augmentation",
    "methods.memory.rollout:roughen": "methods.memory.augmentation",
    "methods.memory:GAIN": "methods.memory.method",
    "methods.memory:Memory": "methods.memory.method",
    "metrics.alignment": "geometry.alignment",
    "models.diamond.model:DiamondWorld": "models.frame_by_frame:FrameWorld",
    "models.diffusion_forcing.world:Guides": "models.steering",
    "models.registry:Backbone": "models.backbone",
    "outputs": "utils.run_folders",
    "pixels": "utils.pixels",
    "playing": "play",
    "playing.environment": "play.environment",
    "playing.keys": "play.keys",
    "playing.server": "play.server",
    "playing.starts": "play.starts",
    "playing.walk": "play.walk",
    "randomness": "utils.randomness",
    "report.page:figure_url": "report.plots",
    "report.page:honesty_sections": "report.sections",
    "report.run_page:STRIPS": "report.strips",
    "resources": "utils.resources",
    "sweeping": "cli.sweeping",
    "tensor_files": "utils.torch_files",
    "terminal": "utils.terminal",
    "training.callback": "training.callbacks.world_stability",
    "training.checkpoints": "training.callbacks.checkpoints",
    "training.dashboard": "training.callbacks.wandb.dashboard",
    "training.interruption": "training.callbacks.signals",
    "training.journal": "training.callbacks.logging",
    "training.muon": "training.optim.muon",
    "training.optim.schedule:value_at": "config.schedules",
    "training.optimizers": "training.optim.optimizers",
    "training.preparation": "training.prepare",
    "training.progress": "training.callbacks.progress",
    "training.schedule": "training.optim.schedule",
    "training.sharpness": "training.losses",
    "training.soap": "utils.soap",
    "training.stability": "training.callbacks.stability",
    "training.wandb_file": "training.callbacks.wandb.run_file",
}


def _moved_name(module: str, name: str) -> Any:
    if (home := MOVED.get(f"{module}:{name}")) is None:
        raise AttributeError(f"module {PACKAGE + module!r} has no attribute {name!r}")
    home, _, renamed = home.partition(":")
    return getattr(import_module(PACKAGE + home), renamed or name)


class _Alias(Loader):
    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(PACKAGE + MOVED[module.__name__.removeprefix(PACKAGE)])


class _Finder(MetaPathFinder):
    _with_moved_names = frozenset(key.partition(":")[0] for key in MOVED if ":" in key)

    def find_spec(self, fullname: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if not fullname.startswith(PACKAGE):
            return None
        if (name := fullname.removeprefix(PACKAGE)) in MOVED:
            return ModuleSpec(fullname, _Alias())
        if name not in self._with_moved_names or (spec := PathFinder.find_spec(fullname, path)) is None:
            return None
        loader: Any = spec.loader
        run = loader.exec_module

        def run_and_forward(module: Any) -> None:
            run(module)
            module.__getattr__ = partial(_moved_name, name)

        loader.exec_module = run_and_forward
        return spec


def keep_old_paths() -> None:
    sys.meta_path.insert(0, _Finder())
