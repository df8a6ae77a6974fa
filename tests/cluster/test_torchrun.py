"""A script that torchrun starts. Its rendezvous listens on every interface, so it gets a host."""

import sys

from ordeal import EPOCH_STEPS, Ordeal


class Torchrun(Ordeal):
    def command(self, workers, flags, script, arguments):
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", workers]
        meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        return [*launcher, *meeting, "--max-restarts=1", script, *arguments]

    def close(self):
        self.process.terminate()
        self.process.wait()


def test_torchruns_restart_resumes_with_no_step_lost(make_hosts, tmp_path):
    host = make_hosts(1)[0]
    env = {"SHOAL_RUN_DIR": "run", "SHOAL_FRESH": "1", "SHOAL_SILENCE": "30s"}
    with Torchrun(tmp_path, workers=2, prefix=host.prefix, env=env) as job:
        job.train_on(EPOCH_STEPS + 2)
        job.lose(next(member for member in job.settle(2) if member["worker"] == 0))
        job.wait_until(lambda: len(job.events("start")) == 2, "the restart")
        job.settle(2)
        job.end()
    steps = [commit["step"] for commit in job.events("commit")]
    assert len(steps) == len(set(steps))
