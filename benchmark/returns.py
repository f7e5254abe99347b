"""GAE and V-trace beside TorchRL's fastest form of each, on one thread: python benchmark/returns.py"""

import timeit
from functools import partial

import torch
from torchrl.objectives.value import functional as torchrl

from slm_lab.lib.math_util import gae, vtrace


def milliseconds(function):
    return min(timeit.repeat(function, number=5, repeat=7)) / 5 * 1000


def compare(rows, columns):
    rewards, values, next_values, log_rhos = torch.randn(4, rows, columns, generator=torch.Generator().manual_seed(0))
    terminated, truncated = torch.rand(2, rows, columns, generator=torch.Generator().manual_seed(1)) < 0.005
    ours = (rewards, values, next_values, terminated, truncated)
    # TorchRL wants [batch, time, 1], and is given that ready made.
    log_pi, *theirs = (
        x.t()[..., None].contiguous()
        for x in (log_rhos, values, next_values, rewards, terminated | truncated, terminated)
    )
    forms = (torchrl.vec_generalized_advantage_estimate, torchrl.generalized_advantage_estimate)
    contests = {
        "GAE": (partial(gae, *ours, 0.99, 0.95), [partial(form, 0.99, 0.95, *theirs) for form in forms]),
        "V-trace": (
            lambda: vtrace(log_rhos, *ours, 0.99)[1],
            [partial(torchrl.vtrace_advantage_estimate, 0.99, log_pi, torch.zeros_like(log_pi), *theirs)],
        ),
    }
    for name, (own, peers) in contests.items():
        torch.testing.assert_close(own(), peers[0]()[0][..., 0].t(), rtol=1e-3, atol=1e-3)
        ours_ms, theirs_ms = milliseconds(own), min(map(milliseconds, peers))
        print(f"| {name} | {rows} x {columns} | {ours_ms:.2f} | {theirs_ms:.2f} | {theirs_ms / ours_ms:.1f}x |")


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| Function | Steps x environments | slm-lab, ms | TorchRL, ms | Ratio |\n|---|---|--:|--:|--:|")
    for shape in (128, 8), (2048, 8), (128, 1024):
        compare(*shape)
