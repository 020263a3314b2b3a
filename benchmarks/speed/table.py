"""The rows of the table, with their targets."""

from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from benchmarks.measuring import apart, gigabytes, print_row, quick_bundle
from benchmarks.speed import offline, serving, tracking
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.offline import CORES
from tests.running import modules_loaded

LENGTH_S = 20
# Recordings per core, so that each takes several seconds.
RECIPES = {
    "radar-seq2seq": 150,
    "mel-cnn-lstm": 80,
    "resnet18": 30,
    "graph-cnn": 30,
    "canary-fusion": 30,
    "egemaps-cnn": 30,
    "opensmile-dnn": 30,
    "whisper-probe": 16,
}
MOSTLY_OPENSMILE = ("egemaps-cnn", "opensmile-dnn")
ADMINISTRATION = ("study list", "model list", "token list", "dead-letters list", "doctor", "rebuild")


@dataclass
class Run:
    inputs: Inputs
    folder: Path

    def bundle(self, recipe, **options):
        return quick_bundle(self.folder, recipe, **options)


def row(what, ours, against, theirs, ratio, target, memory=0, *, at_most=False):
    met = "" if target is None else "met" if (ratio <= target if at_most else ratio >= target) else "**missed**"
    goal = "" if target is None else f"{'at most ' * at_most}{target:g}: {met}"
    print_row(what, ours, f"{against}: {theirs}", f"{ratio:.2f}", goal, gigabytes(memory) if memory else "")


def speeds(what, against, audio_s, ours, theirs, target):
    """`ours` and `theirs` are seconds and bytes."""
    rates = [f"{audio_s / seconds:,.0f}x" for seconds, *_ in (ours, theirs)]
    row(what, rates[0], against, rates[1], theirs[0] / ours[0], target, ours[1])


def whole_job(run):
    bundle = run.bundle("radar-seq2seq")
    for count, seconds, form in (
        (1000 * CORES, 5, "AAC"),
        (250 * CORES, 20, "AAC"),
        (250 * CORES, 20, "44.1 kHz AAC"),
        (250 * CORES, 20, "44.1 kHz WAV"),
        (4 * CORES, 900, "AAC"),
        (1, 5, "AAC"),
        (1, 20, "44.1 kHz WAV"),
        (1, 900, "44.1 kHz AAC"),
    ):
        files = run.inputs.files(count, seconds, form)
        ours = apart(offline.product, files, bundle, "cpu", False, 1 if count > 1 else max(100 // seconds, 3))
        some = files[: max(600 // seconds, 1) * CORES]
        theirs = apart(offline.opensmile_alone, some)[0] * count / len(some)
        speeds(f"Offline job, {count:,} x {seconds} s, {form}", "openSMILE", count * seconds, ours, [theirs], 3)


def recipes(run):
    for name, each in RECIPES.items():
        files, bundle = run.inputs.files(each * CORES), run.bundle(name)
        ours, audio_s = apart(offline.product, files, bundle), len(files) * LENGTH_S
        if name in MOSTLY_OPENSMILE:
            speeds(f"`{name}`", "openSMILE", audio_s, ours, apart(offline.opensmile_alone, files), 0.85)
        else:
            speeds(f"`{name}`", "Its paper's way", audio_s, ours, apart(offline.papers_way, files, bundle), 2)


def pipeline(run):
    files, bundle = run.inputs.files(500 * CORES), run.bundle("radar-seq2seq")
    job, bare_s = apart(offline.product, files, bundle), apart(offline.product, files[:30], bundle, "cpu", True)[0] / 30
    for log in serving.LOGS:
        with serving.serving(run.folder / log, bundle, log) as system:
            through = serving.throughput(system, files)
            speeds(f"Through HTTP, {log} and Redis", "Offline job", len(files) * LENGTH_S, through, job, 0.75)
            p95 = serving.latency_p95(system, files[:60])
            times = [f"{1000 * seconds:.0f} ms" for seconds in (p95, bare_s)]
            row(f"One upload on {log}, p95", times[0], "Bare compute", times[1], p95 / bare_s, 2, at_most=True)
            if log == "Kafka":
                administration(system)


def administration(system):
    commands = [["--help"], ["train", "--help"], *([*each.split(), "--data", system.data] for each in ADMINISTRATION)]
    loading = sum("torch" in modules_loaded(*each) for each in commands)
    verdict = f"0: {'**missed**' if loading else 'met'}"
    print_row("`--help` and administration", f"{loading} of {len(commands)} load torch", "", "", verdict, "")


def tracker(run):
    small, long, many, stored = tracking.update_seconds(run.folder / "tracking")
    for what, seconds in (("100,000 participants", many), ("500 sessions", long)):
        times = [f"{1000 * each:.1f} ms" for each in (seconds, small)]
        row(f"Tracker update, {what}", times[0], "1,000 and 50", times[1], seconds / small, 2, at_most=True)
    print_row("Redis, for a session and a PHQ-8", f"{stored / 1000:.1f} kB", "", "", "", "")


def _random_whisper_small(folder):
    from transformers import WhisperConfig, WhisperModel

    sizes = {"encoder_layers": 12, "encoder_attention_heads": 12, "encoder_ffn_dim": 3072, "decoder_layers": 1}
    WhisperModel(WhisperConfig(d_model=768, **sizes)).save_pretrained(folder)


def gpu(run, device="cuda", count=4000):
    """Each row is printed only if the device's probabilities are the CPU's, within the documented tolerance."""
    if device == "cuda" and not torch.cuda.is_available():
        return print_row("On a GPU", "not measured: there is none", "", "", "", "")
    _random_whisper_small(small := run.folder / "whisper-small")
    files, few = run.inputs.files(count), min(count, 100)
    job, probe = run.bundle("radar-seq2seq"), run.bundle("whisper-probe", encoder=str(small))
    for what, bundle, target, theirs in (
        ("Offline job on the GPU", job, 10, apart(offline.product, files[:few], job, device, True)),
        (
            "`whisper-probe`, whisper-small, random weights",
            probe,
            5,
            apart(offline.papers_way, files[:few], probe, device),
        ),
    ):
        ours, on_cpu = apart(offline.product, files, bundle, device), apart(offline.product, files[:8], bundle)[2]
        assert ours[2][:8] == pytest.approx(on_cpu, abs=0.02), f"{what} does not score as the CPU does"
        speeds(what, "One at a time", count * LENGTH_S, ours, [theirs[0] * count / few], target)
        if bundle == job:
            speeds(what, "Real time", count * LENGTH_S, ours, [count * LENGTH_S], 10_000)
    return None


PARTS = {part.__name__.replace("_", "-"): part for part in (whole_job, recipes, pipeline, tracker, gpu)}
