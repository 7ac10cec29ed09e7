"""Shell scripts in place of Slurm's commands, for a site with JobRequeue=0.

The folder $QUEUE holds each job's script and state under its number. Jobs run only if it has the
file `nodes`. As under Slurm's tracking by cgroups, nothing signals the children of a job's task.
"""

import os
import signal
import time
from pathlib import Path

from tests.toys import Drift

COMMANDS = {
    "sbatch": """
        number=$(($(ls "$QUEUE" | grep -c '[.]sh$') + 1))
        echo PENDING > "$QUEUE/$number.state"
        cp "$1" "$QUEUE/$number.sh"
        if [ -e "$QUEUE/nodes" ]; then
            SLURM_JOB_ID=$number run_on_node > "$QUEUE/$number.log" 2>&1 &
        fi
        echo "Submitted batch job $number"
    """,
    "run_on_node": """
        job="$QUEUE/$SLURM_JOB_ID"
        while grep -q PENDING "$job.state"; do
            echo RUNNING > "$job.state"
            bash "$job.sh" && ending=COMPLETED || ending=FAILED
            ls "$STUDY"/*/*/seed_*/checkpoints/step_*.safetensors >> "$QUEUE/saved"
            grep -q RUNNING "$job.state" && echo $ending > "$job.state"
        done
    """,
    "srun": 'until [ -x "$1" ]; do shift; done; exec "$@"',
    "sacct": """
        echo >> "$QUEUE/asked"
        echo 'JobID|State'
        for file in "$QUEUE"/*.state; do
            number=$(basename "$file" .state)
            echo "$number|$(cat "$file")"
            echo "$number.batch|CANCELLED"
        done
    """,
    "squeue": 'cat "$QUEUE/controller"',  # which fails once the controller has forgotten the jobs
    "scontrol": """
        job="$QUEUE/${!#}"
        grep -qx '#SBATCH --requeue' "$job.sh" && grep -q RUNNING "$job.state" || exit 1
        echo PENDING > "$job.state"
    """,
    "scancel": 'echo "$1" >> "$QUEUE/cancelled"',
}


class Preempted(Drift):
    """Sends `number` to its worker's parent alone, once, some 60 steps into training two seeds."""

    steps, has_signalled = 0, False

    def __init__(self, number=signal.SIGTERM):
        super().__init__()
        self.number = number

    def step(self, action):
        Preempted.steps += 1
        sent = Path(os.environ["QUEUE"], "signalled")
        if Preempted.steps == 120 and "SLURM_JOB_ID" in os.environ and not sent.exists():
            sent.touch()
            os.kill(os.getppid(), self.number)
            Preempted.has_signalled = True
        if Preempted.has_signalled:
            time.sleep(0.05)  # or the run might end before the signal has been passed on
        return super().step(action)
