"""Job's members, on one worker."""

import pytest
import torch
from torch.utils.data import DataLoader
from twins import TIERS, assert_close, loss_of, read_ahead, samples, small_model

import shoal


class Script:
    """Four steps an epoch."""

    def __init__(self, tier="servers", loader=None, **options):
        self.model = small_model()
        self.optimizer = TIERS[tier](self.model.parameters(), lr=0.05, momentum=0.9)
        loader = loader or DataLoader(samples(48), 12)
        self.job = shoal.Job(self.model, self.optimizer, loader, **options)

    def train(self, piece, **weight):
        loss_of(self.model, piece).backward()
        self.job.step(**weight)

    def run(self, steps):
        for piece in self.job.steps(steps):
            self.train(piece)
        return self.model.state_dict()


def test_steps_cross_epochs_and_a_second_loop_goes_on():
    script = Script()
    script.run(3)
    assert_close(script.run(10), Script().run(10))
    assert script.job.state_dict()["position"] == {"step": 10, "epoch": 2, "batch": 2}
    assert list(script.job.steps(10)) == list(script.job.epochs(2)) == []


def test_global_step_names_the_pieces_step_and_grad_is_cleared():
    script, steps = Script(global_batch=24), []
    for piece in script.job.steps(3):
        before = script.job.global_step
        script.train(piece)
        steps.append((before, script.job.global_step))
        assert all(parameter.grad is None for parameter in script.model.parameters())
    assert steps == [(0, 0), (0, 1), (1, 1), (1, 2), (2, 2), (2, 3)]


@pytest.mark.parametrize("global_batch", [12, 24])
def test_a_wrapper_reads_ahead_by_steps(global_batch):
    script = Script(global_batch=global_batch)
    for piece in read_ahead(script.job.steps(7)):
        script.train(piece)
    assert script.job.global_step == 7
    assert_close(script.model.state_dict(), Script(global_batch=global_batch).run(7))


def test_endless_batches_need_no_loader():
    data = samples(48)
    batches = shoal.Batches(lambda indices: data[[index % 48 for index in indices]], 12)
    assert_close(Script(loader=batches).run(9), Script().run(9))


def test_the_seed_sets_the_order_of_a_shuffled_loader():
    def shuffled(seed):
        loader = DataLoader(samples(48), 12, shuffle=True)
        return Script(loader=loader, seed=seed).run(6)["0.weight"]

    assert torch.equal(shuffled(1), shuffled(1))
    assert not torch.equal(shuffled(1), shuffled(2))


def test_a_weight_of_zero_leaves_a_piece_out():
    script = Script(global_batch=24)
    for number, piece in enumerate(script.job.steps(1)):
        script.train(piece, weight=0 if number else None)
    assert_close(script.model.state_dict(), Script().run(1))


@pytest.mark.parametrize("tier", TIERS)
def test_a_step_with_no_gradient_changes_nothing(tier):
    script = Script(tier)
    before = {key: value.clone() for key, value in script.run(2).items()}
    for _ in script.job.steps(3):
        script.job.step(weight=0)
    assert script.job.global_step == 3
    assert_close(script.model.state_dict(), before, rtol=0, atol=0)


def test_every_by_steps_and_by_epochs():
    script, by_steps, again, by_epochs = Script(global_batch=24), [], [], []
    job = script.job
    for epoch in job.epochs(5):
        for piece in job.loader:
            script.train(piece)
            if job.every(steps=3):
                by_steps.append(job.global_step)
            if job.every(steps=3):
                again.append(job.global_step)
        if job.every(epochs=2):
            by_epochs.append(epoch)
    assert by_steps == again == [3, 6, 9]
    assert by_epochs == [1, 3]


def test_once_runs_anew_before_in_and_after_a_loop():
    script, calls = Script(), iter(range(100))
    job = script.job
    results = [job.once(lambda: {"call": next(calls)})]
    for _ in job.epochs(2):
        for piece in job.loader:
            script.train(piece)
        results += [job.once(lambda: torch.tensor(next(calls))) for _ in range(2)]
    results.append(job.once(lambda: next(calls)))
    assert results == [{"call": 0}, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("where", ["before the step", "after the step", "after the epoch"])
def test_stop(where):
    script = Script()
    job = script.job
    for _ in job.epochs(5):
        for piece in job.loader:
            loss_of(script.model, piece).backward()
            if where == "before the step" and job.global_step == 7:
                job.stop()
            job.step()
            if where == "after the step" and job.global_step == 8:
                job.stop()
        if where == "after the epoch" and job.global_step == 8:
            job.stop()
    assert job.global_step == 8 and job.is_leader
    assert_close(script.model.state_dict(), Script().run(8))


def test_metrics_are_means_inside_a_step_and_as_given_outside():
    script = Script(global_batch=24)
    for weight, piece in zip((1, 3), script.job.steps(1), strict=True):
        script.job.log(weight=weight)
        script.train(piece, weight=weight)
    script.job.log(accuracy=torch.tensor(0.5))
    metrics = script.job.metrics
    assert metrics.pop("grad_norm") > 0
    assert metrics == {"weight": 2.5, "accuracy": 0.5, "lr": 0.05}


def test_state_survives_a_resume_and_the_scripts_first_value():
    script = Script()
    script.job.state.update(best=9.0, gone=1)
    script.run(2)
    script.job.state["best"] = 0.25
    del script.job.state["gone"]

    resumed = Script(resume=script.job.state_dict())
    resumed.job.state["best"] = 9.0
    resumed.run(3)
    assert resumed.job.state == {"best": 0.25}


@pytest.mark.parametrize("tier", TIERS)
def test_a_state_dict_is_a_copy_and_may_be_taken_in_the_middle_of_a_step(tier):
    script, saved = Script(tier, global_batch=24), []
    for piece in script.job.steps(3):
        script.train(piece)
        saved.append(script.job.state_dict())
    expected = Script(tier, global_batch=24).run(3)
    assert_close(script.model.state_dict(), expected)
    for state in saved:
        assert_close(Script(tier, global_batch=24, resume=state).run(3), expected)


def test_the_average_may_be_swapped_in_for_evaluation_and_out_again():
    script = Script(ema_decay=0.5)
    for piece in script.job.steps(6):
        script.train(piece)
        if script.job.every(steps=2):
            state = script.job.state_dict()
            script.model.load_state_dict(state["ema"])
            script.model.load_state_dict(state["model"])
    assert_close(script.model.state_dict(), Script().run(6))


def test_the_script_keeps_weights_that_it_loads_after_the_loop(capfd):
    script = Script()
    script.run(3)
    model, best = script.model, small_model(seed=5).state_dict()
    model.load_state_dict(best)
    del script
    assert_close(model.state_dict(), best, rtol=0, atol=0)
    assert "undo" not in capfd.readouterr().err
