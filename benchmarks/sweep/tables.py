"""The benchmark's results as Markdown."""

import math
from statistics import mean, stdev

from benchmarks.common import markdown_table
from benchmarks.sweep.costs import baseline_side, dgsweep_side, dgsweep_trial_seconds, load
from benchmarks.sweep.sides import choice_file, trial_file
from tests.reference.networks import NETWORKS


class Tables:
    def __init__(self, folder, grid, setting, usual_epochs, baselines):
        self._folder, self._grid, self._setting = folder, grid, setting
        sample, slots = setting["sample"], setting["slots"]
        self._sides = {n: baseline_side(n, folder, grid, sample, slots) for n in baselines}
        self._baselines = baselines
        self._sides["dgsweep"] = self._ours = dgsweep_side(folder, grid, sample, slots)
        self._cases, self._usual_epochs = grid.sample(sample), usual_epochs
        # None stands for all of them.
        self._rows = [*grid.architectures, None]

    def __str__(self):
        setting, trials = self._setting, len(self._grid.plan.manifest.trials)
        stretch = self._usual_epochs / setting["epochs"]
        parts = [
            f"{trials} trials with {setting['epochs']} epochs a stage, on {setting['slots']} slots"
            f" of {setting['device']}. dgsweep ran them all. Each baseline ran"
            f" {len(self._cases)}, and its time is scaled from those.",
            self._ratios("Wall time", 1),
            self._ratios(f"Projected to {self._usual_epochs:g} epochs a stage", stretch),
            self._factors(),
            self._phases(),
            self._accuracy(),
            self._overhead(),
            "flags" in self._baselines and self._compiled(),
            self._avalanche(),
        ]
        return "\n\n".join(filter(None, parts))

    def _ratios(self, title, stretch):
        rows = []
        for name in self._rows:
            *theirs, ours = (side.wall(name, stretch) for side in self._sides.values())
            seconds = (f"{value:,.0f}" for value in (*theirs, ours))
            rows.append([_label(name), *seconds, *(f"{value / ours:.1f}×" for value in theirs)])
        header = [f"{side} (s)" for side in self._sides] + [f"Against {n}" for n in self._baselines]
        return _table(title, ["Architecture", *header], rows)

    def _factors(self):
        """Sharing × speed of a stage × overhead is the ratio of wall times."""
        rows = []
        for baseline in self._baselines:
            side = self._sides[baseline]
            for name in self._rows:
                theirs, ours = _work(side, name), _work(self._ours, name)
                sharing = theirs.stages / ours.stages
                speed = theirs.seconds() / ours.seconds() / sharing
                overhead = side.wall(name) / self._ours.wall(name) / (sharing * speed)
                epochs = theirs.epochs / ours.epochs / sharing
                factors = (f"{value:.2f}×" for value in (sharing, speed, overhead, epochs))
                rows.append([f"{_label(name)}, against {baseline}", *factors])
        header = ["Architecture", "Sharing", "Speed of a stage", "Overhead", "Speed of an epoch"]
        return _table("Where the ratio comes from", header, rows)

    def _phases(self):
        rows = []
        for name in self._grid.architectures:
            for label, side in self._sides.items():
                work = side.work[name]
                flop = work.stages * self._setting["epochs"] * self._epoch_flop(name)
                share = flop / work.epochs / self._setting["peak"]
                seconds = (f"{s:,.0f}" for s in (work.epochs, work.fisher, work.scoring))
                rows.append([f"`{name}`, {label}", work.stages, *seconds, f"{share:.0%}"])
        header = ["Stages", "Epochs (s)", "Fisher and set-up (s)", "Scoring (s)", "Share of peak"]
        title = (
            f"Time of one slot, by phase; the peak is {self._setting['peak'] / 1e9:,.0f} GFLOP/s"
        )
        return _table(title, ["Architecture", *header], rows)

    def _epoch_flop(self, architecture):
        """The textbook products on real tokens: three per weight to train, and one to validate."""
        corpus = self._grid.corpus
        network = NETWORKS[architecture](corpus.vectors, corpus.classes)
        per_token = sum(
            p.numel()
            for name, p in network.named_parameters()
            if p.dim() > 1 and not name.startswith(("embedding", "head"))
        )
        per_pair = 2 * corpus.vectors.shape[1] * len(getattr(network, "layers", ()))

        def forward(parts):
            each = [(per_token + per_pair * data.lengths) @ data.lengths for data in parts.values()]
            return 2 * mean(map(float, each))

        return 3 * forward(corpus.train) + forward(corpus.validation)

    def _accuracy(self):
        rows = []
        for name in self._rows:
            cases = [case for case in self._cases if name in (None, case.architecture)]
            means = (mean(side.accuracy[case] for case in cases) for side in self._sides.values())
            gaps = [self._ours.accuracy[c] - self._sides["plain"].accuracy[c] for c in cases]
            error = stdev(gaps) / len(gaps) ** 0.5 if len(gaps) > 1 else math.nan
            gap = f"{mean(gaps):+.1f} ± {error:.1f}"
            rows.append([_label(name), len(cases), *(f"{value:.1f}" for value in means), gap])
        header = ["Architecture", "Trials", *self._sides, "dgsweep − plain, ± standard error"]
        return _table("Accuracy on the sampled trials' targets", header, rows)

    def _overhead(self):
        rows = []
        for label, side in self._sides.items():
            share = side.lost / (side.lost + side.total.seconds())
            ends = (f"{seconds:.0f}" for seconds in (side.start_up, side.wind_down))
            rows.append([label, *ends, f"{share:.1%}", f"{side.memory / 1e9:.1f}"])
        header = ["Start-up (s)", "Wind-down (s)", "Ray, storage and idling", "Peak memory (GB)"]
        return _table("Overhead", ["Side", *header], rows)

    def _compiled(self):
        methods, rows = list(dict.fromkeys(method for _, method in self._grid.cells)), []
        for name in self._grid.architectures:
            files = (choice_file(self._folder, self._grid.cells[name, m][0]) for m in methods)
            rows.append([_label(name), *(", ".join(load(f)["compiled"]) or "–" for f in files)])
        return _table("What flags compiles", ["Architecture", *methods], rows)

    def _avalanche(self):
        rows, versions = [], None
        for case in self._grid.sample(1):
            if not (file := trial_file(self._folder, "avalanche", case)).exists():
                continue
            peer, plain = load(file), load(trial_file(self._folder, "plain", case))
            ours = dgsweep_trial_seconds(self._folder, self._grid.cells[case.architecture, "ewc"])
            numbers = (peer["seconds"], plain["seconds"], ours, peer["accuracy"])
            cells = [f"{value:.1f}" for value in (*numbers, self._ours.accuracy[case])]
            rows.append([_label(case.architecture), *cells, f"{peer['seconds'] / ours:.1f}×"])
            versions = peer["versions"]
        header = ["Architecture", "Avalanche (s)", "plain (s)", "dgsweep (s)"]
        header += ["Avalanche's accuracy", "dgsweep's accuracy", "Against Avalanche"]
        return versions and _table(f"One EWC trial: {versions}", header, rows)


def _work(side, architecture):
    return side.work[architecture] if architecture else side.total


def _label(architecture):
    return f"`{architecture}`" if architecture else "**All**"


def _table(title, header, rows):
    return f"### {title}\n\n{markdown_table(header, rows)}"
