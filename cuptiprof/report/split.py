"""`split`'s report: what to do, every plan, and the lines that set it up."""

from __future__ import annotations

from collections.abc import Iterator

from cuptiprof.analysis import sharing
from cuptiprof.report import cells
from cuptiprof.report.document import Block, Code, Heading, Table, Text
from cuptiprof.result import Result, SharingPlan
from cuptiprof.units import format_time

_ADVICE = {
    "in-turn": "Run them in turn",
    "shared": "Let them share all SMs",
    "priority": "Let them share all SMs, with priority for the victim",
    "split": "Give the victim {0.victim_sms} SMs and the enemy {0.enemy_sms}",
}
_SMALL_GAIN = 1.03
_START = """\
from cuda.bindings import driver as cu

# Once CUDA has started on GPU {device}:
"""
_TWO_STREAMS = """\
_, victim_stream = cu.cuStreamCreateWithPriority(1, {priority})
_, enemy_stream = cu.cuStreamCreateWithPriority(1, 0)"""
_TWO_PARTITIONS = """\
kind = cu.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
_, sms = cu.cuDeviceGetDevResource({device}, kind)
_, parts, count, rest = cu.cuDevSmResourceSplitByCount({all_sms}, sms, 0, 1)
parts = [part for part in (*parts[:count], rest) if part.sm.smCount]

def stream_on(parts):
    _, description = cu.cuDevResourceGenerateDesc(parts, len(parts))
    _, context = cu.cuGreenCtxCreate(description, {device}, 1)
    return cu.cuGreenCtxStreamCreate(context, 1, 0)[1]

cut = {victim_sms} // parts[0].sm.smCount
victim_stream, enemy_stream = stream_on(parts[:cut]), stream_on(parts[cut:])"""


def describe(result: Result) -> Iterator[Block]:
    limit = result.shared_settings.max_slowdown
    chosen = next((plan for plan in result.plans if plan.recommended), None)
    if chosen:
        yield Heading(f"{_advice(chosen)}: {_cost(chosen)}")
        yield Text(_reason(result, chosen, limit))
    elif limit and result.complete:
        nearest = sharing.best(result.plans, limit)
        yield Heading(f"No plan keeps the victim within {limit:g}x")
        yield Text(f"The nearest is this. {_advice(nearest)}: {_cost(nearest)}.")
    rows = [
        (
            plan.plan,
            *(str(count) if plan.plan == "split" else "all" for count in (plan.victim_sms, plan.enemy_sms)),
            *map(slowdown, (plan.victim_slowdown, plan.enemy_slowdown)),
            cells.number(plan.makespan_ns.median, format_time),
            "<- recommended" if plan.recommended else "" if sharing.meets(plan, limit) else "over the limit",
        )
        for plan in result.plans
    ]
    yield Table(("plan", "victim SMs", "enemy SMs", "victim", "enemy", "makespan", ""), rows, "lrrrrrl")
    alone = " and ".join(f"the {each.name} {cells.number(each.span_ns.median, format_time)}" for each in result.ranges)
    yield Text(
        f"Slowdowns hold while both run again and again. Alone on the whole GPU, a call takes {alone}. "
        "The makespan is of one call each. The best plan was measured again, at greater length.",
        quiet=True,
    )
    if chosen and (lines := set_up(result, chosen)):
        yield Heading("To set it up")
        yield Code(lines)
        yield Text("In PyTorch: with torch.cuda.stream(torch.cuda.ExternalStream(int(victim_stream))).", quiet=True)
        if chosen.plan == "split":
            yield Text("Capture any CUDA graph on its own side's stream: a graph keeps those SMs.", quiet=True)


def set_up(result: Result, plan: SharingPlan) -> str | None:
    """Python that makes `victim_stream` and `enemy_stream`. In turn, one stream of any kind will do."""
    if plan.plan == "in-turn":
        return None
    return (_START + (_TWO_PARTITIONS if plan.plan == "split" else _TWO_STREAMS)).format(
        device=result.environment.get("device", 0),
        priority=-1 if plan.plan == "priority" else 0,
        all_sms=plan.victim_sms + plan.enemy_sms,
        victim_sms=plan.victim_sms,
    )


def slowdown(factor: float | None) -> str:
    return f"{factor:.2f}x" if factor else "starved"


def title(plan: SharingPlan) -> str:
    return f"{plan.victim_sms} + {plan.enemy_sms} SMs" if plan.plan == "split" else plan.plan


def _advice(plan: SharingPlan) -> str:
    return _ADVICE.get(plan.plan, "{0.plan}").format(plan)


def _cost(plan: SharingPlan) -> str:
    return f"victim {slowdown(plan.victim_slowdown)}, enemy {slowdown(plan.enemy_slowdown)}"


def _reason(result: Result, chosen: SharingPlan, limit: float | None) -> str:
    if chosen.plan == "in-turn":
        better = f"serves the enemy better within {limit:g}x" if limit else "ends sooner"
        return f"No way of running them at once {better}. Launch both on one stream."
    if limit:
        return f"Of the plans that keep the victim within {limit:g}x, this one gives the enemy most throughput."
    in_turn = next((plan.makespan_ns.median for plan in result.plans if plan.plan == "in-turn"), None)
    reason = f"It has the shortest makespan, {cells.number(chosen.makespan_ns.median, format_time)}"
    if not in_turn:
        return f"{reason}."
    is_close = in_turn < _SMALL_GAIN * (chosen.makespan_ns.median or 0)
    return f"{reason}, against {format_time(in_turn)} in turn." + " That is hardly worth a second stream." * is_close
