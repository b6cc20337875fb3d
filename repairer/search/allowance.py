"""What is left of the search's time and candidates. The model's ledger watches the money."""

from repairer.record.log import Recorder
from repairer.search import endings
from repairer.stops import Stop


class SearchBudget:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._state = recorder, recorder.state
        assert self._state.budget and self._state.baseline
        self.budget, self._began = self._state.budget, self._state.baseline.at

    def seconds_spent(self) -> float:
        return self._recorder.seconds - self._began

    def seconds_left(self) -> float:
        return self.budget.seconds - self.seconds_spent()

    def candidates_left(self) -> int:
        return self.budget.candidates - self._state.candidates

    def used_up(self) -> Stop | None:
        if self.seconds_left() <= 0:
            return endings.out_of_time(self.budget)
        return endings.out_of_candidates(self.budget) if self.candidates_left() <= 0 else None
