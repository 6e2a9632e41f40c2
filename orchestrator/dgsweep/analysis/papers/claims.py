"""The two papers' claims, tested on whatever the sweep has."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, pstdev

from dgsweep.analysis import dynamics, policies, statistics
from dgsweep.analysis.evaluation import Evaluation
from dgsweep.analysis.grid import interval_text, signed_text
from dgsweep.analysis.papers.attention import attention_shift
from dgsweep.analysis.probes import Features, features_of
from dgsweep.analysis.selected_runs import Arm, Run, SelectedRuns
from dgsweep.analysis.statistics import Estimate
from dgsweep.analysis.table import ScoreCell, Table
from dgsweep.store.manifest import RANKED

# "Fails to beat" holds if the gain is surely below this many points.
_NEGLIGIBLE = 0.5
_FORGET_LESS = ("imm-mean", "imm-mode", "hat")
_RIVALS = ("erm", "dann", "mixup", "groupdro", "irm", "vrex", "eqrm")
_ADAPTATION = ("pblm", "dsr", "blse", "das", "acan")
_WHERE_LLMS_LOSE = ("musical_instruments", "tools_hardware")
_RULE = (
    "A claim is a set of contrasts, each positive if the claim is true. It is supported if all are"
    " positive at 5% after Holm's correction within the claim, contradicted if any is negative at"
    " that level, and otherwise undecided. A claim with contrasts that the sweep lacks cannot be"
    " supported. The least favourable contrast is shown. Sequential methods enter as their mean"
    " over orderings, unless the contrast says otherwise."
)


@dataclass(frozen=True)
class Contrast:
    name: str
    effect: Estimate
    # The claim is that the effect exceeds this.
    floor: float = 0.0


# None stands for a contrast that the sweep lacks the runs for.
Contrasts = Iterator[Contrast | None]


class _Tests:
    """The contrasts of each claim, for one architecture."""

    def __init__(self, evaluation: Evaluation, architecture: str) -> None:
        self._evaluation, self._selected, self._architecture = (
            evaluation,
            evaluation.selected,
            architecture,
        )
        self._find = partial(self._selected.find, architecture)
        self._ewc, self._causal = self._find("ewc"), self._find("causal", without="nothing")

    def ewc_beats(self, *methods: str) -> Contrasts:
        for method in methods:
            yield from self._beats(self._ewc, self._find(method))

    def ewc_beats_adaptation(self) -> Contrasts:
        ewc = self._under(self._ewc, policies.SOURCE_PICKED) or self._ewc
        for method in _ADAPTATION:
            other = self._find(method, adapt=True)
            if other and other.protocol.is_per_source:
                other = self._under(other, policies.SOURCE_PICKED)
            yield from self._beats(ewc, other)

    def sequence_beats_single(self) -> Contrasts:
        sides = (self._ewc or self._find("init"), self._find("single"))
        sequence, single = (self._under(arm, policies.SOURCE_PICKED) for arm in sides)
        yield from self._beats(sequence, single)

    def anti_curriculum_is_best(self) -> Contrasts:
        if self._ewc and len(self._selected.by_ordering(self._ewc, self._selected.targets[0])) > 1:
            yield from self._beats(
                self._under(self._ewc, policies.ANTI_CURRICULUM_ORACLE), self._ewc
            )
            yield from self._beats(self._ewc, self._under(self._ewc, policies.CURRICULUM_ORACLE))
        else:
            anti, easy_first = (self._under(self._ewc, rule) for rule in RANKED)
            yield from self._beats(anti, easy_first)

    def last_domain_matters_most(self) -> Contrasts:
        if self._ewc:
            last, first = (self._spread_by_place(self._ewc, place) for place in (-1, 0))
            yield from _by_seed("spread by last − by first source (seeds only)", last, first)

    def others_forget_less_and_transfer_worse(self) -> Contrasts:
        for other in map(self._find, _FORGET_LESS):
            if not self._ewc or not other:
                yield None
            else:
                lost = (dynamics.forgetting(self._selected, arm) for arm in (self._ewc, other))
                yield from _by_seed(f"forgetting, ewc − {other.name} (seeds only)", *lost)
            yield from self._beats(self._find("single"), other)

    def cnn_is_best_and_fastest(self) -> Contrasts:
        if not self._ewc or self._kind != "cnn":
            return
        kinds = {setup.name for setup in self._selected.manifest.setups.values()}
        yield from [None] * len({"lstm", "alstm", "te"} - kinds)
        for name in self._selected.architectures:
            if name != self._architecture and (other := self._selected.find(name, "ewc")):
                for contrast in self._beats(self._ewc, other):
                    yield contrast and replace(contrast, name=f"ewc, {self._architecture} − {name}")
                times = (dynamics.training_seconds(self._selected, a) for a in (other, self._ewc))
                yield from _by_seed(f"seconds, {name} − {self._architecture} (seeds only)", *times)

    def attention_moves_to_sentiment(self) -> Contrasts:
        if self._ewc and self._kind == "alstm":
            shift = attention_shift(self._selected, self._ewc)
            name = "% on sentiment words, last − first stage (seeds only)"
            yield from _by_seed(name, shift, dict.fromkeys(shift, 0.0))

    def causal_beats(self, suites: tuple[str, ...], targets: int, *rivals: str) -> Contrasts:
        if self._selected.manifest.data in suites:
            yield from [None] * (targets - len(self._selected.targets))
            for method in rivals:
                yield from self._beats(self._causal, self._find(method), on_each_target=True)

    def both_branches_help(self) -> Contrasts:
        for part in ("invariant", "specific"):
            yield from self._beats(self._causal, self._find("causal", without=part), True)

    def invariant_features_are_better(self) -> Contrasts:
        if not self._causal or not (erm := self._find("erm")):
            return
        ours, theirs = (
            partial(self._probed, self._causal, "invariant"),
            partial(self._probed, erm, "features"),
        )
        label, domain = Features.label_probe, Features.domain_probe
        yield from _by_seed("label probe, m_inv − ERM (seeds only)", ours(label), theirs(label))
        yield from _by_seed("domain probe, ERM − m_inv (seeds only)", theirs(domain), ours(domain))

    def dann_and_mixup_fail(self) -> Contrasts:
        for method in ("dann", "mixup"):
            for contrast in self._beats(self._find("erm"), self._find(method)):
                yield contrast and replace(contrast, floor=-_NEGLIGIBLE)

    def causal_beats_llm(self) -> Contrasts:
        for arm in (arm for arm in self._selected.arms if arm.method == "llm"):
            for target in _WHERE_LLMS_LOSE:
                yield (
                    self._gap(self._causal, arm, [target], named=True)
                    if self._causal and target in arm.samples
                    else None
                )

    @property
    def _kind(self) -> str:
        return self._selected.manifest.setups[self._architecture].name

    def _under(self, arm: Arm | None, policy: str) -> Arm | None:
        return arm and policies.under_policy(self._evaluation, arm, policy)

    def _beats(self, arm: Arm | None, other: Arm | None, on_each_target: bool = False) -> Contrasts:
        if not arm or not other:
            yield None
            return
        targets = self._selected.targets
        for group in [[target] for target in targets] if on_each_target else [targets]:
            yield self._gap(arm, other, group, named=on_each_target)

    def _gap(self, arm: Arm, other: Arm, targets: list[str], named: bool) -> Contrast | None:
        sides = ([side.samples[target] for target in targets] for side in (arm, other))
        effect = self._evaluation.estimate(next(sides), next(sides))
        where = f" on {targets[0]}" if named else ""
        return Contrast(f"{arm.name} − {other.name}{where}", effect) if effect else None

    def _spread_by_place(self, arm: Arm, place: int) -> dict[int, float]:
        """How far scores differ by the source at one place in the ordering."""
        spreads: dict[int, list[float]] = {
            seed: [] for seed in self._evaluation.by_seed(arm.samples.values())
        }
        for target in arm.samples:
            groups: dict[str, list[Mapping[int, float]]] = {}
            for ordering, sample in self._selected.by_ordering(arm, target).items():
                groups.setdefault(ordering[place], []).append(self._evaluation.scores(sample))
            if len(groups) < 3:
                return {}
            for seed, found in spreads.items():
                found.append(pstdev([fmean(s[seed] for s in group) for group in groups.values()]))
        return {seed: fmean(found) for seed, found in spreads.items()}

    def _probed(self, arm: Arm, name: str, probe: Callable[[Features], float]) -> dict[int, float]:
        def measure(run: Run) -> float | None:
            features = features_of(self._selected, run, name)
            return probe(features) if features else None

        return dynamics.per_seed(arm, measure)


def _by_seed(name: str, ours: Mapping[int, float], theirs: Mapping[int, float]) -> Contrasts:
    if gaps := [ours[seed] - theirs[seed] for seed in ours if seed in theirs]:
        yield Contrast(name, statistics.over_seeds(gaps))


CLAIMS: dict[str, tuple[str, Callable[[_Tests], Contrasts]]] = {
    "S1": ("EWC beats Init, IMM and HAT", lambda t: t.ewc_beats("init", *_FORGET_LESS)),
    "S2": ("EWC beats combined training", lambda t: t.ewc_beats("combined")),
    "S3": ("A sequence beats a single source", _Tests.sequence_beats_single),
    "S4": ("Anti-curriculum is a good order, curriculum a bad one", _Tests.anti_curriculum_is_best),
    "S5": ("The last domain matters most", _Tests.last_domain_matters_most),
    "S6": ("EWC beats the adaptation baselines", _Tests.ewc_beats_adaptation),
    "S7": (
        "IMM and HAT forget less, and transfer worse than one source",
        _Tests.others_forget_less_and_transfer_worse,
    ),
    "S8": ("The CNN is best and fastest", _Tests.cnn_is_best_and_fastest),
    "S9": ("Attention moves to sentiment words", _Tests.attention_moves_to_sentiment),
    "C1": (
        "The causal model wins on every Amazon target",
        lambda t: t.causal_beats(("amazon",), 4, *_RIVALS, "moe", "moe-a"),
    ),
    "C2": ("It wins on every diverse target", lambda t: t.causal_beats(("diverse",), 4, *_RIVALS)),
    "C3": (
        "It beats ERM on every further category",
        lambda t: t.causal_beats(("amazon-unseen", "amazon-full"), 10, "erm"),
    ),
    "C4": ("Removing either branch hurts on every target", _Tests.both_branches_help),
    "C5": (
        "m_inv shows the label better, and the domain less",
        _Tests.invariant_features_are_better,
    ),
    "C6": (f"DANN and Mixup gain under {_NEGLIGIBLE} points on ERM", _Tests.dann_and_mixup_fail),
    "C7": ("The causal model beats an LLM on instruments and on tools", _Tests.causal_beats_llm),
}


def judge(contrasts: list[Contrast]) -> tuple[str, Contrast]:
    """The verdict, and the contrast least in the claim's favour."""
    excesses = [replace(c.effect, value=c.effect.value - c.floor) for c in contrasts]
    adjusted = statistics.holm([excess.p_value for excess in excesses])
    signs = [
        0 if p >= statistics.LEVEL else 1 if excess.value > 0 else -1
        for excess, p in zip(excesses, adjusted, strict=True)
    ]
    weakest = min(range(len(contrasts)), key=lambda at: (signs[at], excesses[at].value))
    return ("undecided", "supported", "contradicted")[signs[weakest]], contrasts[weakest]


def claims_table(selected: SelectedRuns) -> Table:
    evaluation = Evaluation(selected, selected.arms)
    tests = {name: _Tests(evaluation, name) for name in selected.architectures}
    rows: list[list[ScoreCell | str]] = []
    untested = dict.fromkeys(CLAIMS)
    for code, (statement, contrasts_of) in CLAIMS.items():
        for architecture, each in tests.items():
            wanted = list(contrasts_of(each))
            if contrasts := list(filter(None, wanted)):
                verdict, shown = judge(contrasts)
                name = shown.name + (f" (of {len(contrasts)})" if len(contrasts) > 1 else "")
                if len(contrasts) < len(wanted):
                    verdict = verdict.replace("supported", "undecided")
                    name += "; others not run"
                effect = [signed_text(shown.effect.value), interval_text(shown.effect)]
                rows.append([f"{code}. {statement}", architecture, verdict, name, *effect])
                untested.pop(code, None)
    notes = [
        evaluation.describe(),
        _RULE,
        "S claims are the SDA paper's, and C claims the causal paper's.",
    ]
    if untested:
        notes.append(f"This sweep cannot test {', '.join(untested)}.")
    header = ["claim", "architecture", "verdict", "contrast", "effect", "95% interval"]
    return Table(
        key="claims",
        title="The papers' claims",
        header=header,
        rows=rows,
        notes=notes,
        text_columns=4,
    )
