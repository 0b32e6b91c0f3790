"""Each rule of advice on a made-up step with that one fault, and the lines of gaps."""

import json

import pytest
from pytest import approx
from support.programs import MS, US, Program

from cuptiprof.analysis.program.advice import RULES
from cuptiprof.result.owners import LOADER, LOADER_WAIT, OPTIMIZER, Owner, Place
from cuptiprof.result.tables import CALL, COPY, LOOK

ELEMENTWISE = "at::native::vectorized_elementwise_kernel<4, {}>"
FAULT, ELSEWHERE = 7, 3  # lines


def at(line, **more):
    return Owner(place=Place("/home/train.py", line, "main"), **more)


def trained(fault, steps=20):
    """Ten kernels of a millisecond, and the fault."""
    program = Program()
    for number in range(steps):
        program.owner = at(ELSEWHERE, module="Model")
        program.launches([f"kernel{at}" for at in range(10)], length=MS)
        program.owner = at(FAULT)
        fault(program, number)
    return program.result()


def on_host(program, length, stage="forward"):
    for line in (FAULT, ELSEWHERE, FAULT, FAULT):
        program.now += length // 4 - 1
        program.owner = at(line, stage=stage)
        program.span(LOOK, "the host", 0)
        program.now += 1


def pageable(program, _):
    program.span(COPY, "device to pageable host", 3 * MS)
    on_host(program, MS)


def waits(program, _):
    for _ in range(10):
        program.span(CALL, "cuStreamSynchronize", 0, early=150 * US)
        program.launch("after", 200 * US, gap=100 * US)


def chain(program, _):
    program.launches(map(ELEMENTWISE.format, "abc"), length=400 * US)
    program.owner = at(ELSEWHERE)
    program.launches(["other", *map(ELEMENTWISE.format, "ab")], length=900 * US)  # which are too few


def optimizer(program, _, names=("_foreach_mul_", "_foreach_sqrt", "_foreach_addcdiv_")):
    for name, length in zip(names, (MS, MS, 2 * MS), strict=True):
        program.owner = at(FAULT, op=name, stage=OPTIMIZER)
        program.launch(ELEMENTWISE.format(name), length)


FAULTS = {
    "loader": (lambda program, _: on_host(program, 4 * MS, LOADER), 4 * MS),
    "host": (lambda program, _: on_host(program, 2 * MS), 2 * MS),
    "pageable-copy": (pageable, 4 * MS),
    "copy": (lambda program, _: program.span(COPY, "pinned host to device", MS), MS),
    "wait": (waits, MS),
    "launches": (lambda program, _: program.launches(["small"] * 100, gap=30 * US), 3 * MS),
    "fuse": (chain, 1200 * US),
    "optimizer": (optimizer, 2 * MS),
    "unaligned": (lambda program, _: program.launch("cutlass_75_tensorop_s1688gemm_nn_align1", 5 * MS), 5 * MS),
}


@pytest.mark.parametrize("code", FAULTS)
def test_a_fault_gets_its_advice_alone_with_its_line_and_its_time(code):
    fault, at_stake_ns = FAULTS[code]
    [advice] = trained(fault).advice
    assert (advice.code, advice.line, advice.at_stake_ns) == (code, FAULT, approx(at_stake_ns, rel=0.01))
    assert {*FAULTS, "tensor-cores"} == set(RULES)


@pytest.mark.parametrize(("stage", "codes"), [(LOADER, ["loader"]), ("forward", [])])
def test_in_steps_that_stacks_slowed_a_brief_gap_is_advised_only_if_it_is_the_loaders(stage, codes):
    result = trained(lambda program, _: (program.launches(["small"] * 20), on_host(program, 2 * MS, stage)))
    result.events.activity["heard"] = 1
    assert (result.step.is_slowed, [each.code for each in result.advice]) == (True, codes)


@pytest.mark.parametrize(("code", "wait_ns"), [("launches", 0), ("wait", 2 * MS)])
@pytest.mark.parametrize("hiccups", [1, 3])
def test_a_host_that_is_behind_has_its_hiccups_at_stake_too_however_many_a_step_has(code, wait_ns, hiccups):
    def fault(program, number):
        program.span(CALL, "cuStreamSynchronize", 0, early=wait_ns)
        places = {(7 * number + 31 * each) % 100 for each in range(hiccups)}
        for place in range(100):
            program.launch("small", gap=730 * US if place in places else 30 * US)

    [advice] = trained(fault, steps=42).advice
    assert (advice.code, advice.at_stake_ns) == (code, approx(3 * MS + hiccups * 700 * US, rel=0.01))


def test_brief_work_of_the_host_in_each_step_is_advised_although_the_next_kernels_shape_varies():
    def fault(program, number):
        program.launch("embedding", blocks=1 + number % 5)
        on_host(program, 2 * MS)
        program.launch("embedding", blocks=1 + number % 5)

    [advice] = trained(fault).advice
    assert (advice.code, advice.line, advice.at_stake_ns) == ("host", FAULT, approx(2 * MS, rel=0.01))


@pytest.mark.parametrize(("tensor", "issue", "codes"), [(0, 0.8, ["tensor-cores"]), (0.8, 0.8, []), (0, 0.1, [])])
def test_a_gemm_is_advised_only_if_it_is_bound_by_other_arithmetic(measure, monkeypatch, tensor, issue, codes):
    from support.fake import sampler

    def amounts_of(launch, usual=sampler.amounts_of):
        return usual(launch) | {"tensor_ns": tensor * launch.duration, "fma_ns": issue * launch.duration}

    monkeypatch.setattr(sampler, "amounts_of", amounts_of)
    code = "for _ in range(200): FAKE.array(32).read(name='sgemm', hold_ns=900_000), read(1)"
    assert [each.code for each in measure(code, metrics=None).advice] == codes


@pytest.mark.parametrize(
    "harmless",
    [
        lambda program, _: None,
        lambda program, _: on_host(program, 400 * US),
        lambda program, number: number % 3 or on_host(program, 2 * MS),
        lambda program, _: program.launches(["small"] * 400, gap=3 * US),
        lambda program, _: optimizer(program, _, ["_fused_adamw_", "_fused_adam_", "_foreach_add_"]),
        lambda program, _: program.launch("cutlass_80_tensorop_s16816gemm_nn_align8", 5 * MS),
    ],
    ids=["nothing", "a small gap", "hiccups", "queued kernels", "a fused optimizer", "an aligned GEMM"],
)
def test_a_tuned_step_gets_none(harmless):
    result = trained(harmless)
    assert (result.step.count, result.advice, "What to change" in str(result)) == (18, [], False)


def test_the_first_screen_ends_with_the_three_that_have_most_at_stake(cli, tmp_path):
    def faults(program, number):
        for code in ("fuse", "unaligned", "copy", "optimizer", "loader"):
            program.owner = at(FAULT)
            FAULTS[code][0](program, number)

    trained(faults).save(path := tmp_path / "r.json")
    listed = json.loads(cli("report", path, "--by", "kernel", "--format", "json").out)["advice"]
    assert [(each["code"], each["file"]) for each in listed] == [
        (code, "/home/train.py") for code in ("unaligned", "loader", "optimizer")
    ]
    *_, last, line = cli("report", path).out.replace("\nfused", " fused").splitlines()
    assert (last.startswith("3. 2 ms (7%): The optimizer"), line) == (True, "   train.py:7")


@pytest.mark.parametrize(
    ("stage", "length", "codes"),
    [
        (LOADER_WAIT, 2 * MS, ["loader", "launches"]),
        (LOADER, 2 * MS, ["launches", "loader"]),
        (LOADER_WAIT, 400 * US, ["launches"]),
    ],
    ids=["its workers are waited for", "it loads in the loop's thread", "the wait is brief"],
)
def test_a_loader_that_sets_the_pace_comes_before_what_has_more_at_stake(stage, length, codes):
    def faults(program, number):
        FAULTS["launches"][0](program, number)
        on_host(program, length, stage)

    advice = trained(faults).advice
    assert [each.code for each in advice] == codes
    assert ["set the pace" in each.message for each in advice] == [codes[0] == "loader", False][: len(codes)]


def test_gaps_of_one_kind_are_rows_of_their_own_at_each_line():
    def copies(program, _):
        for line, length in ((FAULT, 2 * MS), (ELSEWHERE, MS)):
            program.owner = at(line)
            program.span(COPY, "pinned host to device", length)
            program.launch("after")

    first, second, *_ = trained(copies).by_gap()
    assert [(row.line, row.time_ns, row.count) for row in (first, second)] == [
        (FAULT, 36 * MS, 18),
        (ELSEWHERE, 18 * MS, 18),
    ]


def test_a_few_layers_are_no_loop_but_a_few_steps_of_one_module_are():
    def repeated(module):
        program = Program()
        for number in range(20):
            program.owner = at(FAULT, module=module.format(number))
            program.launches([f"kernel{at}" for at in range(10)])
        return program.result().step

    assert (repeated("Model.layers.{}"), repeated("Model").count) == (None, 18)


def test_a_graph_that_is_slow_to_launch_is_not_told_to_become_one():
    assert trained(lambda program, _: program.span(CALL, "cuGraphLaunch", 2 * MS)).advice == []


def test_the_line_that_launches_too_much_is_not_one_inside_a_graph():
    def fault(program, _):
        program.launches(["small"] * 50, gap=30 * US)
        program.owner = at(ELSEWHERE)
        program.graph(["captured"] * 100)

    [advice] = trained(fault).advice
    assert (advice.code, advice.line, advice.at_stake_ns) == ("launches", FAULT, approx(1.5 * MS, rel=0.01))


@pytest.mark.parametrize(
    ("length", "is_regular", "causes"),
    [(400 * US, False, {"launch"}), (400 * US, True, {"host"}), (MS, False, {"host"})],
)
def test_a_late_launch_that_a_look_held_up_is_not_the_hosts_own_work(length, is_regular, causes):
    def fault(program, number):
        for place in range(100):
            if place == (0 if is_regular else 7 * number % 100):
                program.now += length
                program.span(LOOK, "the host", 0)
            program.launch("small", gap=30 * US)

    assert {row.cause for row in trained(fault).by_gap() if row.line == FAULT} == causes
