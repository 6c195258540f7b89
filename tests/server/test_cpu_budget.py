import pytest

from monitor.server import cpu_budget


class FakeClock:
    wall_seconds = cpu_seconds = 0

    def monotonic(self):
        return self.wall_seconds

    def thread_time(self):
        return self.cpu_seconds

    def sleep(self, seconds):
        self.wall_seconds += seconds


def test_a_burst_is_not_delayed_and_sustained_work_gets_its_share(monkeypatch):
    clock = FakeClock()
    monkeypatch.setattr(cpu_budget, "time", clock)
    budget, end_times = cpu_budget.CpuBudget(share=0.2, burst_seconds=5), []
    for _ in range(30):
        with budget.spend():
            clock.cpu_seconds += 1
            clock.wall_seconds += 1
        end_times.append(clock.wall_seconds)
    assert end_times[:5] == [1, 2, 3, 4, 5]
    assert end_times[-1] - end_times[-11] == pytest.approx(10 / 0.2)
