"""How far the current step has come. Workers count, and whoever shows progress polls."""

from dataclasses import dataclass


@dataclass
class Meter:
    step: str = ""
    total: int = 0
    done: int = 0

    def start(self, step: str, total: int) -> None:
        self.step, self.total, self.done = step, total, 0
