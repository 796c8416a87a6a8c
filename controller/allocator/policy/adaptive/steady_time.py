"""The policy's own time, which never steps back and leaves out most of a stop of the daemon."""

LONGEST_STEP_S = 6 * 3600.0
JITTER_S = 60.0


class SteadyTime:
    def __init__(self, now_s: float = 0.0, epoch_s: float = 0.0) -> None:
        self.now_s = now_s
        self.epoch_s = epoch_s

    def advance(self, epoch_s: float) -> float:
        step_s = epoch_s - self.epoch_s
        if step_s > 0:
            self.now_s += min(step_s, LONGEST_STEP_S)
            self.epoch_s = epoch_s
        elif step_s < -JITTER_S:  # events told a little out of order must not make time run fast
            self.epoch_s = epoch_s
        return self.now_s
