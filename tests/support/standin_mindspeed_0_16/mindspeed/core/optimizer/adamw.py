"""Stand-in for MindSpeed 0.16.0's AdamW, which takes any step and stores a new int."""

from apex.optimizers import FusedAdam


class AdamW(FusedAdam):
    def advance(self, group):
        group["step"] = int(group.get("step", 0)) + 1
